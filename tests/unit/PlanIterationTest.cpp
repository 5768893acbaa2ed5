// Plans random patterns, evaluates the planned regions, and compares how often each key counts with
// the language's rules applied directly.

#include "compiler/Context.h"
#include "compiler/Passes.h"
#include "dialect/SparseAttn/Shapes.h"
#include "tests/unit/Catch.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/xxhash.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <random>

namespace sparse_attn::planning_test {
namespace {

using namespace mlir;

using Indices = std::vector<int64_t>;
constexpr int64_t batches = 2, heads = 4, width = 5, blockQ = 3, blockK = 2;

struct Query {
  int64_t batch, head, index, position;
};

/// Sizes, parameters and tensors. An element is a hash of its place.
struct Problem {
  int64_t queries, tokens, window, prefix;
  int64_t stride = 1;

  int64_t keys() const { return tokens / stride; }
  int64_t lastToken(int64_t key) const { return (key + 1) * stride - 1; }

  Bindings symbols() const {
    return {{"S", queries}, {"N", tokens}, {"K", width}, {"w", window}, {"p", prefix}};
  }

  int64_t at(const std::string &tensor, const Indices &indices) const {
    std::string place = tensor;
    for (const int64_t index : indices)
      place += static_cast<char>(index);
    const auto hash = static_cast<uint32_t>(llvm::xxh3_64bits(place));
    if (tensor.starts_with("table") || tensor == "ids" || tensor == "liked")
      return hash % 2;
    // Both ends reach past what is valid.
    return hash % ((tensor == "counts" ? width : tokens) + 4) - 2;
  }

  int64_t timesListed(const std::string &list, const Query &query, int64_t key) const {
    Indices row{query.batch, query.index};
    if (list == "grouped")
      row.push_back(query.head / 2);
    const int64_t count = list == "grouped" ? std::min(at("counts", row), width) : width;
    int64_t times = 0;
    for (row.push_back(0); row.back() < count; ++row.back())
      times += at(list, row) == key;
    return times;
  }
};

/// Stands in for the scores: the first k candidates that a hash likes.
Indices choose(const Problem &problem, const Indices &row, int64_t k, const Indices &candidates) {
  Indices chosen;
  for (const int64_t entry : candidates) {
    Indices place = row;
    place.push_back(entry);
    if (std::ssize(chosen) < k && problem.at("liked", place))
      chosen.push_back(entry);
  }
  return chosen;
}

/// Whether a selection over pools of `stride` holds `token`. `among` is asked about last tokens.
bool isChosen(const Problem &problem, const Indices &row, int64_t k, int64_t stride, int64_t token,
              function_ref<bool(int64_t)> among) {
  Indices candidates;
  for (int64_t entry = 0; entry < problem.tokens / stride; ++entry)
    if (among((entry + 1) * stride - 1))
      candidates.push_back(entry);
  return llvm::is_contained(choose(problem, row, k, candidates), token / stride);
}

bool inPairs(const Problem &problem, const Query &query, int64_t token) {
  return isChosen(problem, {query.batch, query.index}, 2, 2, token,
                  [&](int64_t last) { return last <= query.position; });
}

bool inTriples(const Problem &problem, const Query &query, int64_t token) {
  return isChosen(problem, {query.batch, query.index, query.head / 2}, 2, 3, token,
                  [&](int64_t last) { return last < query.position; });
}

bool inNearPairs(const Problem &problem, const Query &query, int64_t token) {
  return isChosen(problem, {query.batch, query.index}, 3, 2, token, [&](int64_t last) {
    return last <= query.position && query.position - last < problem.window &&
           ((last ^ query.position) & 3) != 3;
  });
}

bool inAnyPairs(const Problem &problem, const Query &query, int64_t token) {
  return isChosen(problem, {query.batch, query.index}, 4, 2, token, [](int64_t) { return true; });
}

struct Leaf {
  /// `SELECTION` stands for `expand`, or for a union of one part where the keys are pooled.
  std::string text;
  /// Is asked about a key's last token.
  std::function<bool(const Problem &, const Query &, int64_t)> holds;
  std::string list = {};
};

std::string maskText(const std::string &argument) {
  return fmt::format(R"(mask(%b, %h, %t, %s) {{
    %three = arith.constant 3 : i32
    %mixed = arith.xori %s, {} : i32
    %low = arith.andi %mixed, %three : i32
    %holds = arith.cmpi ne, %low, %three : i32
    yield %holds : i1
  }})",
                     argument);
}

const std::vector<Leaf> leaves{
    {"causal", [](auto &, auto &q, auto s) { return s <= q.position; }},
    {"window(w)",
     [](auto &p, auto &q, auto s) { return s <= q.position && q.position - s < p.window; }},
    {"window(2)", [](auto &, auto &q, auto s) { return s <= q.position && q.position - s < 2; }},
    {"prefix(p)", [](auto &p, auto &, auto s) { return s < p.prefix; }},
    {"prefix(1)", [](auto &, auto &, auto s) { return s < 1; }},
    {"prefix %lengths", [](auto &p, auto &q, auto s) { return s < p.at("lengths", {q.batch}); }},
    {"documents %ids",
     [](auto &p, auto &q, auto s) {
       return q.position >= 0 && p.at("ids", {q.batch, s}) == p.at("ids", {q.batch, q.position});
     }},
    {maskText("%t"), [](auto &, auto &q, auto s) { return ((s ^ q.position) & 3) != 3; }},
    {maskText("%h"), [](auto &, auto &q, auto s) { return ((s ^ q.head) & 3) != 3; }},
    {"blocks %table size(3, 2)",
     [](auto &p, auto &q, auto s) {
       return p.at("table", {q.batch, q.index / blockQ, s / blockK});
     }},
    {"blocks %table2 size(3, 2)",
     [](auto &p, auto &q, auto s) {
       return p.at("table2", {q.batch, q.head / 2, q.index / blockQ, s / blockK});
     }},
    {"causal lag(2)", [](auto &, auto &q, auto s) { return s <= q.position - 2; }},
    {"tail(2)",
     [](auto &, auto &q, auto s) { return s <= q.position && s / 2 == (q.position + 1) / 2; }},
    {"tail(3) own",
     [](auto &, auto &q, auto s) { return s <= q.position && s / 3 == q.position / 3; }},
    {"SELECTION %pairs", inPairs},
    {"SELECTION %near_pairs", inNearPairs},
    {"SELECTION %any_pairs", inAnyPairs},
    {"expand %triples", inTriples},
    {"indices %first", {}, "first"},
    {"indices %second", {}, "second"},
    {"indices %grouped counts(%counts)", {}, "grouped"},
};
constexpr size_t listLeaves = 3, selectionLeaves = 4;

/// Which leaves a formula may have.
struct Family {
  bool lists = false, selections = false;
  /// Of the keys.
  int64_t stride = 1;

  const Leaf &randomLeaf(std::mt19937 &random) const {
    const size_t plain = leaves.size() - listLeaves - selectionLeaves;
    if (lists && random() % 3 == 0)
      return leaves[plain + selectionLeaves + random() % listLeaves];
    // Pooled keys cannot take the last selection.
    if (selections && random() % 3 == 0)
      return leaves[plain + random() % (selectionLeaves - (stride > 1))];
    return leaves[random() % plain];
  }
};

struct Formula {
  static Formula random(std::mt19937 &random, int depth, const Family &family) {
    Formula pattern;
    if (depth == 0 || random() % 4 == 0) {
      pattern.leaf = &family.randomLeaf(random);
      return pattern;
    }
    pattern.isUnion = random() % 2;
    for (size_t count = 2 + random() % 2; count > 0; --count)
      pattern.parts.push_back(Formula::random(random, depth - 1, family));
    return pattern;
  }

  static Formula unionOf(std::initializer_list<std::string_view> texts) {
    Formula pattern{nullptr, true, {}};
    for (const std::string_view text : texts)
      pattern.parts.push_back({&*std::ranges::find(leaves, text, &Leaf::text), false, {}});
    return pattern;
  }

  /// Appends the ops, the last of which defines `name`.
  void write(std::string &text, const std::string &name) const {
    std::vector<std::string> names;
    for (const Formula &part : parts)
      part.write(text, names.emplace_back(name + std::to_string(names.size())));
    text +=
        fmt::format("  {} = {} {}\n", name, leaf ? leaf->text : (isUnion ? "union" : "intersect"),
                    fmt::join(names, ", "));
  }

  bool holds(const Problem &problem, const Query &query, int64_t key, bool useLists) const {
    if (leaf)
      return leaf->holds ? leaf->holds(problem, query, problem.lastToken(key))
                         : useLists && problem.timesListed(leaf->list, query, key) > 0;
    auto inPart = [&](const Formula &part) { return part.holds(problem, query, key, useLists); };
    return isUnion ? llvm::any_of(parts, inPart) : llvm::all_of(parts, inPart);
  }

  int64_t timesInFirstList(const Problem &problem, const Query &query, int64_t key) const {
    for (const Formula &part : parts)
      if (const int64_t times = part.timesInFirstList(problem, query, key))
        return times;
    return leaf && !leaf->holds ? problem.timesListed(leaf->list, query, key) : 0;
  }

  Indices multiplicities(const Problem &problem, const Query &query) const {
    Indices times(problem.keys());
    for (int64_t key = 0; key < problem.keys(); ++key) {
      if (holds(problem, query, key, /*useLists=*/false))
        times[key] = 1;
      else if (holds(problem, query, key, /*useLists=*/true))
        times[key] = timesInFirstList(problem, query, key);
    }
    return times;
  }

  const Leaf *leaf = nullptr;
  bool isUnion = false;
  std::vector<Formula> parts;
};

std::string programText(const Formula &pattern, int64_t stride) {
  std::string text = R"(sparse_attn.program @p version 1 dims(S, N, K) params(w: int, p: int)
    inputs(%q: float[2, S, 4, 8], %k: float[2, N, 8], %lengths: i32[2], %ids: i32[2, N],
           %table: bool[2, ceildiv(S, 3), ceildiv(N, 2)],
           %table2: bool[2, 2, ceildiv(S, 3), ceildiv(N, 2)], %first: i32[2, S, K],
           %second: i32[2, S, K], %grouped: i32[2, S, 2, K], %counts: i32[2, S, 2],
           %scores: f32[2, S, N], %group_scores: f32[2, S, 2, N]) {
  %past = causal
  %earlier = causal lag(1)
  %recent = window(w)
  %marked = )" + maskText("%t") +
                     R"(
  %near = intersect %recent, %marked
  %by_two = pool max %scores stride(2)
  %by_three = pool max %group_scores stride(3)
  %pairs = top_k %by_two k(2) among(%past)
  %near_pairs = top_k %by_two k(3) among(%near)
  %any_pairs = top_k %by_two k(4)
  %triples = top_k %by_three k(2) among(%earlier)
  %pooled = pool mean %k stride(2)
)";
  pattern.write(text, "%keys");
  const std::string_view marker = "SELECTION";
  for (size_t at = text.find(marker); at != std::string::npos; at = text.find(marker))
    text.replace(at, marker.size(), stride == 1 ? "expand" : "union");
  return text +
         fmt::format("  %out, %lse = attend %q, {0}, {0} over(%keys)\n  return out = %out\n}}\n",
                     stride == 1 ? "%k" : "%pooled");
}

/// Runs planned regions in 64 bits, and notices a value that i32 would not hold.
class Evaluator {
public:
  explicit Evaluator(const Problem &problem) : problem(problem), symbols(problem.symbols()) {}

  Indices run(Region &region, const Indices &arguments) {
    for (auto [argument, value] : llvm::zip_equal(region.getArguments(), arguments))
      values[argument] = value;
    for (Operation &op : region.front().without_terminator()) {
      const int64_t result = compute(&op, get(op.getOperands()));
      values[op.getResult(0)] = result;
      if (!llvm::isInt<32>(result))
        FAIL(op.getName().getStringRef().str() << " overflows");
    }
    return get(region.front().back().getOperands());
  }

  bool passes(Region &leftover, const Indices &arguments) {
    return leftover.empty() || run(leftover, arguments)[0];
  }

private:
  Indices get(ValueRange range) {
    Indices found;
    for (Value value : range)
      found.push_back(isa<IntegerType>(value.getType()) ? values.at(value) : 0);
    return found;
  }

  std::optional<int64_t> read(Value tensor, const Indices &indices) {
    auto [entry, isNew] = shapes.try_emplace(tensor);
    if (isNew)
      entry->second = ir::tensorInfo(tensor).shape;
    for (auto [index, size] : llvm::zip_equal(indices, entry->second))
      if (index < 0 || index >= size.evaluateInteger(symbols))
        return std::nullopt;
    if (auto select = tensor.getDefiningOp<ir::SelectOp>())
      return readSelected(select, tensor, indices);
    return problem.at(*ir::externalName(tensor), indices);
  }

  const Indices &selected(ir::SelectOp select, const Indices &row) {
    auto [known, isNew] = selections.try_emplace({select, row});
    if (!isNew)
      return known->second;
    const int64_t position = problem.tokens - problem.queries + row[1];
    const Indices bounds = run(select.getBounds(), {row[0], position});
    Indices candidates;
    for (int64_t entry = bounds[0]; entry < bounds[1]; ++entry)
      if (passes(select.getLeftover(), {row[0], row.size() > 2 ? row[2] : 0, position, entry}))
        candidates.push_back(entry);
    return known->second = choose(problem, row, *select.getK().constantInteger(), candidates);
  }

  int64_t readSelected(ir::SelectOp select, Value tensor, Indices row) {
    const int64_t column = row.back();
    if (tensor != select.getCounts())
      row.pop_back();
    const Indices &chosen = selected(select, row);
    if (tensor == select.getCounts())
      return std::ssize(chosen);
    if (tensor == select.getList())
      return column < std::ssize(chosen) ? chosen[column] : -1;
    uint32_t word = 0;
    for (const int64_t entry : chosen)
      word |= entry / 32 == column ? 1U << entry % 32 : 0;
    return static_cast<int32_t>(word);
  }

  int64_t compute(Operation *op, const Indices &x) {
    return TypeSwitch<Operation *, int64_t>(op)
        .Case([](arith::ConstantIntOp op) {
          return op.getType().isInteger(1) ? op.value() & 1 : op.value();
        })
        .Case([&](ir::ValueOp op) { return op.getValueExpr().evaluateInteger(symbols); })
        .Case([&](arith::AddIOp) { return x[0] + x[1]; })
        .Case([&](arith::SubIOp) { return x[0] - x[1]; })
        .Case([&](arith::MulIOp) { return x[0] * x[1]; })
        .Case([&](arith::ShRSIOp) { return x[0] >> x[1]; })
        .Case([&](arith::ShRUIOp) {
          return static_cast<int32_t>(static_cast<uint32_t>(x[0]) >> x[1]);
        })
        .Case([&](arith::MinSIOp) { return std::min(x[0], x[1]); })
        .Case([&](arith::MaxSIOp) { return std::max(x[0], x[1]); })
        .Case([&](arith::FloorDivSIOp) { return llvm::divideFloorSigned(x[0], x[1]); })
        .Case([&](arith::AndIOp) { return x[0] & x[1]; })
        .Case([&](arith::OrIOp) { return x[0] | x[1]; })
        .Case([&](arith::XOrIOp) { return x[0] ^ x[1]; })
        .Case([&](arith::SelectOp) { return x[0] ? x[1] : x[2]; })
        .Case([&](arith::CmpIOp op) {
          return arith::applyCmpPredicate(op.getPredicate(), APInt(64, x[0]), APInt(64, x[1]));
        })
        .Case([&](ir::ReadOp op) {
          const int64_t otherwise = op.getOtherwise() ? values.at(op.getOtherwise()) : 0;
          if (op.getCondition() && !values.at(op.getCondition()))
            return otherwise;
          return read(op.getTensor(), get(op.getIndices())).value_or(otherwise);
        })
        .Case([&](ir::ContainsOp op) {
          Indices place = get(op.getIndices());
          for (place.push_back(0); place.back() < values.at(op.getCount()); ++place.back())
            if (read(op.getList(), place).value() == values.at(op.getKey()))
              return true;
          return false;
        })
        .Default([](Operation *op) -> int64_t {
          throw std::logic_error("cannot evaluate " + op->getName().getStringRef().str());
        });
  }

  const Problem &problem;
  Bindings symbols;
  DenseMap<Value, int64_t> values;
  DenseMap<Value, std::vector<Expr>> shapes;
  std::map<std::pair<Operation *, Indices>, Indices> selections;
};

Indices multiplicities(ir::RangedOp ranged, const Problem &problem, const Query &query) {
  Evaluator evaluator(problem);
  const Indices bounds = evaluator.run(ranged.getBounds(), {query.batch, query.position});
  for (int64_t step : {1, 1024}) {
    const Indices later = evaluator.run(ranged.getBounds(), {query.batch, query.position + step});
    for (int end : {0, 1})
      REQUIRE((0 <= bounds[end] && bounds[end] <= later[end] && later[end] <= problem.keys()));
  }
  Indices times(problem.keys());
  for (int64_t key = bounds[0]; key < bounds[1]; ++key)
    times[key] =
        evaluator.passes(ranged.getLeftover(), {query.batch, query.head, query.position, key});
  return times;
}

Indices multiplicities(ir::ListedOp listed, const Problem &problem, const Query &query) {
  Evaluator evaluator(problem);
  // Any head of the group must give the group's slots.
  const auto sharing = static_cast<int64_t>(listed.getHeads());
  const int64_t leader = query.head / sharing * sharing;
  const int64_t count = evaluator.run(listed.getCount(), {query.batch, leader, query.position})[0];
  Indices times(problem.keys());
  for (int64_t slot = 0; slot < count + width; ++slot) {
    const int64_t key =
        evaluator.run(listed.getKey(), {query.batch, leader, query.position, slot})[0];
    if (key < 0 || key >= problem.keys())
      continue;
    REQUIRE(slot < count);
    times[key] += evaluator.passes(listed.getLeftover(),
                                   {query.batch, query.head, query.position, slot, key});
  }
  return times;
}

void checkPlan(const Formula &pattern, const Family &family, bool canonicalize, bool masked,
               std::mt19937 &random) {
  const std::string text = programText(pattern, family.stride);
  CAPTURE(text, canonicalize, masked);
  Session session(parseProgram(text, "random.mlir"));
  PassManager passes(&session.context());
  if (canonicalize)
    passes.addPass(createCanonicalizerPass());
  passes.addPass(createSpecializePass());
  passes.addPass(createLowerSelectionPass());
  if (failed(passes.run(session.module())))
    session.fail(ErrorKind::Internal);
  ir::AttendOp attend = *session.program().getOps<ir::AttendOp>().begin();
  attend.setMaskedTiles(masked);
  PassManager planning(&session.context());
  planning.addPass(createPlanIterationPass());
  if (failed(planning.run(session.module())))
    session.fail(ErrorKind::Internal);
  Operation *planned = attend.getPattern().getDefiningOp();

  constexpr int64_t huge = std::numeric_limits<int64_t>::max();
  for (Problem problem : {Problem{9, 9, 4, 3}, Problem{4, 11, 1, -huge}, Problem{10, 6, huge, 2},
                          Problem{5, 7, 3, huge}, Problem{2, 0, 1, 1}}) {
    problem.stride = family.stride;
    for (int64_t index = 0; index < problem.queries; ++index) {
      const Query query{static_cast<int64_t>(random() % batches),
                        static_cast<int64_t>(random() % heads), index,
                        problem.tokens - problem.queries + index};
      CAPTURE(problem.queries, problem.tokens, query.batch, query.head, query.index);
      const Indices actual = isa<ir::RangedOp>(planned)
                                 ? multiplicities(cast<ir::RangedOp>(planned), problem, query)
                                 : multiplicities(cast<ir::ListedOp>(planned), problem, query);
      REQUIRE(actual == pattern.multiplicities(problem, query));
    }
  }
}

} // namespace

TEST_CASE("planning keeps how often each key counts") {
  const bool lists = GENERATE(false, true);
  std::mt19937 random(lists);
  for (int round = 0; round < 120; ++round)
    checkPlan(Formula::random(random, 1 + round % 3, {lists}), {lists}, round % 2, /*masked=*/false,
              random);
}

TEST_CASE("planning keeps the keys of selections, and of pooled keys") {
  const Family family{GENERATE(false, true), /*selections=*/true, GENERATE(1, 2)};
  std::mt19937 random(family.lists + 2 * family.stride);
  for (int round = 0; round < 40; ++round)
    checkPlan(Formula::random(random, 1 + round % 3, family), family, round % 2,
              /*masked=*/round % 5 < 2, random);
}

TEST_CASE("planning joins a selection and a tail") {
  const bool masked = GENERATE(false, true);
  std::mt19937 random(masked);
  for (const char *selection :
       {"SELECTION %pairs", "SELECTION %near_pairs", "SELECTION %any_pairs", "expand %triples"}) {
    for (const char *tail : {"tail(2)", "tail(3) own"}) {
      checkPlan(Formula::unionOf({selection, tail}), {}, /*canonicalize=*/false, masked, random);
      checkPlan(Formula::unionOf({tail, selection}), {}, /*canonicalize=*/true, masked, random);
    }
  }
}

} // namespace sparse_attn::planning_test

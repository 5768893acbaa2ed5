// Plans random patterns, evaluates the planned regions, and compares how often each key counts with
// the language's rules applied directly.

#include "compiler/Context.h"
#include "compiler/Passes.h"
#include "dialect/SparseAttn/Shapes.h"
#include "tests/unit/Catch.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/ADT/TypeSwitch.h"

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
  int64_t queries, keys, window, prefix;

  Bindings symbols() const {
    return {{"S", queries}, {"N", keys}, {"K", width}, {"w", window}, {"p", prefix}};
  }

  int64_t at(const std::string &tensor, const Indices &indices) const {
    std::vector<uint32_t> place(tensor.begin(), tensor.end());
    place.insert(place.end(), indices.begin(), indices.end());
    uint32_t hash = 0;
    std::seed_seq(place.begin(), place.end()).generate(&hash, &hash + 1);
    if (tensor.starts_with("table") || tensor == "ids")
      return hash % 2;
    // Both ends reach past what is valid.
    return hash % ((tensor == "counts" ? width : keys) + 4) - 2;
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

struct Leaf {
  std::string text;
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
    {"indices %first", {}, "first"},
    {"indices %second", {}, "second"},
    {"indices %grouped counts(%counts)", {}, "grouped"},
};
constexpr size_t listLeaves = 3;

struct Formula {
  static Formula random(std::mt19937 &random, int depth, bool lists) {
    Formula pattern;
    if (depth == 0 || random() % 4 == 0) {
      const size_t plain = leaves.size() - listLeaves;
      pattern.leaf =
          &leaves[lists && random() % 3 == 0 ? plain + random() % listLeaves : random() % plain];
      return pattern;
    }
    pattern.isUnion = random() % 2;
    for (size_t count = 2 + random() % 2; count > 0; --count)
      pattern.parts.push_back(Formula::random(random, depth - 1, lists));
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
      return leaf->holds ? leaf->holds(problem, query, key)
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
    Indices times(problem.keys);
    for (int64_t key = 0; key < problem.keys; ++key) {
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

std::string programText(const Formula &pattern) {
  std::string text = R"(sparse_attn.program @p version 1 dims(S, N, K) params(w: int, p: int)
    inputs(%q: float[2, S, 4, 8], %k: float[2, N, 8], %lengths: i32[2], %ids: i32[2, N],
           %table: bool[2, ceildiv(S, 3), ceildiv(N, 2)],
           %table2: bool[2, 2, ceildiv(S, 3), ceildiv(N, 2)], %first: i32[2, S, K],
           %second: i32[2, S, K], %grouped: i32[2, S, 2, K], %counts: i32[2, S, 2]) {
)";
  pattern.write(text, "%keys");
  return text + "  %out, %lse = attend %q, %k, %k over(%keys)\n  return out = %out\n}\n";
}

/// Runs planned regions in 64 bits, and notices a value that i32 would not hold.
class Evaluator {
public:
  explicit Evaluator(const Problem &problem) : problem(problem), symbols(problem.symbols()) {}

  Indices run(Region &region, const Indices &arguments) {
    for (auto [argument, value] : llvm::zip_equal(region.getArguments(), arguments))
      values[argument] = value;
    for (Operation &op : region.front().without_terminator()) {
      const int64_t result = values[op.getResult(0)] = compute(&op, get(op.getOperands()));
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
    return problem.at(*ir::externalName(tensor), indices);
  }

  int64_t compute(Operation *op, const Indices &x) {
    return TypeSwitch<Operation *, int64_t>(op)
        .Case([](arith::ConstantIntOp op) {
          return op.getType().isInteger(1) ? op.value() & 1 : op.value();
        })
        .Case([&](ir::ValueOp op) { return op.getValueExpr().evaluateInteger(symbols); })
        .Case([&](arith::AddIOp) { return x[0] + x[1]; })
        .Case([&](arith::SubIOp) { return x[0] - x[1]; })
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
};

Indices multiplicities(ir::RangedOp ranged, const Problem &problem, const Query &query) {
  Evaluator evaluator(problem);
  const Indices bounds = evaluator.run(ranged.getBounds(), {query.batch, query.position});
  for (int64_t step : {1, 1024}) {
    const Indices later = evaluator.run(ranged.getBounds(), {query.batch, query.position + step});
    for (int end : {0, 1})
      REQUIRE((0 <= bounds[end] && bounds[end] <= later[end] && later[end] <= problem.keys));
  }
  Indices times(problem.keys);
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
  Indices times(problem.keys);
  for (int64_t slot = 0; slot < count + width; ++slot) {
    const int64_t key =
        evaluator.run(listed.getKey(), {query.batch, leader, query.position, slot})[0];
    if (key < 0 || key >= problem.keys)
      continue;
    REQUIRE(slot < count);
    times[key] += evaluator.passes(listed.getLeftover(),
                                   {query.batch, query.head, query.position, slot, key});
  }
  return times;
}

void checkPlan(const Formula &pattern, bool canonicalize, std::mt19937 &random) {
  const std::string text = programText(pattern);
  INFO(text);
  Session session(parseProgram(text, "random.mlir"));
  PassManager passes(&session.context());
  if (canonicalize)
    passes.addPass(createCanonicalizerPass());
  passes.addPass(createSpecializePass());
  passes.addPass(createPlanIterationPass());
  if (failed(passes.run(session.module())))
    session.fail(ErrorKind::Internal);
  Operation *planned =
      (*session.program().getOps<ir::AttendOp>().begin()).getPattern().getDefiningOp();

  constexpr int64_t huge = std::numeric_limits<int64_t>::max();
  for (const Problem &problem :
       {Problem{9, 9, 4, 3}, Problem{4, 11, 1, -huge}, Problem{10, 6, huge, 2},
        Problem{5, 7, 3, huge}, Problem{2, 0, 1, 1}}) {
    for (int64_t index = 0; index < problem.queries; ++index) {
      const Query query{static_cast<int64_t>(random() % batches),
                        static_cast<int64_t>(random() % heads), index,
                        problem.keys - problem.queries + index};
      CAPTURE(problem.queries, problem.keys, query.batch, query.head, query.index);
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
    checkPlan(Formula::random(random, 1 + round % 3, lists), round % 2, random);
}

} // namespace sparse_attn::planning_test

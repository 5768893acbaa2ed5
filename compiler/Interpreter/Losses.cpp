#include "compiler/Interpreter/Losses.h"

#include "compiler/Interpreter/Gradients.h"
#include "compiler/Interpreter/Requests.h"
#include "compiler/Interpreter/Rounding.h"
#include "compiler/Interpreter/ScalarRegion.h"
#include "compiler/Interpreter/Softmax.h"
#include "dialect/SparseAttn/Shapes.h"

#include <numeric>

namespace sparse_attn::interpreter {
namespace {

constexpr size_t runLength = ScalarRegion::lanes;

/// The terms of a score, for some entries of one row. No other key is read.
class ScoreTerms {
public:
  /// One head with up to `runLength` entries, the first of which is at `place` among those asked
  /// for.
  struct Run {
    Query query;
    double weight = 1;
    size_t place = 0;
    std::span<const int64_t> entries;
    std::span<const double> queryLine;
    std::vector<double> keyLines;
    /// Before and after the activation.
    std::array<double, runLength> products{}, activated{};
    ScalarRegion::Registers registers;
  };

  ScoreTerms(ir::ScoreOp op, Environment &environment)
      : fp8(environment.integer(op.getFp8().value_or(0)) != 0),
        codes(fp8 && environment.request() ? environment.request()->codes(op.getKey()) : nullptr),
        queries(environment.whole(op.getQuery())),
        keys(codes ? *codes : environment.complete(op.getKey())), depth(queries.size(3)),
        groups(environment.integer(ir::layoutOfScores(op).groups)),
        keyGroups(keys.rank() == 4 ? keys.size(2) : 1),
        scale(environment.real(op.getScale().value_or(1))),
        firstPosition(environment.integer(ir::tokensOf(op)) - queries.size(1)) {
    if (op.getWeights())
      weights = &environment.whole(op.getWeights());
    if (!op.getActivation().empty())
      activation.emplace(op.getActivation(), environment);
  }

  void visit(Row row, int64_t group, std::span<const int64_t> entries,
             llvm::function_ref<void(Run &)> use) const {
    const int64_t heads = queries.size(2) / groups;
    std::vector<double> queryLines(heads * depth);
    for (int64_t i = 0; i < heads; ++i)
      read(queries, row.batch, row.query, group * heads + i, lineOf(queryLines, i));
    Run run;
    run.keyLines.resize(runLength * depth);
    for (; run.place < entries.size(); run.place += runLength) {
      run.entries = entries.subspan(run.place, std::min(runLength, entries.size() - run.place));
      for (auto [lane, entry] : llvm::enumerate(run.entries))
        read(keys, row.batch, entry, keyGroupOf(group), lineOf(run.keyLines, lane));
      for (int64_t i = 0; i < heads; ++i) {
        run.query = {row.batch, row.query, firstPosition + row.query, group * heads + i};
        run.weight = weights ? weights->at({row.batch, row.query, run.query.head}) : 1;
        run.queryLine = lineOf(queryLines, i);
        for (size_t lane = 0; lane < run.entries.size(); ++lane)
          run.activated[lane] = run.products[lane] =
              scale * dot(run.queryLine.data(), &run.keyLines[lane * depth], depth);
        if (activation)
          activation->modifyScores(run.query, run.entries, run.activated, run.registers);
        use(run);
      }
    }
  }

  /// Adds a group's scores to `scores`, which has one for each of the entries.
  void add(Row row, int64_t group, std::span<const int64_t> entries,
           std::span<double> scores) const {
    visit(row, group, entries, [&](Run &run) {
      addScaled(&scores[run.place], run.weight, run.activated.data(), run.entries.size());
    });
  }

  int64_t keyGroupOf(int64_t group) const { return group / (groups / keyGroups); }

  const bool fp8;
  /// Set if the keys are stored as FP8 scoring would round them.
  const Tensor *const codes;
  const Tensor &queries, &keys;
  const int64_t depth, groups, keyGroups;
  const double scale;

private:
  std::span<double> lineOf(std::vector<double> &lines, size_t number) const {
    return std::span(lines).subspan(number * depth, depth);
  }

  void read(const Tensor &tensor, int64_t batch, int64_t row, int64_t head,
            std::span<double> line) const {
    tensor.readKey(batch, row, head, line);
    if (fp8 && &tensor != codes)
      roundLineToFp8(line, {});
  }

  const Tensor *weights = nullptr;
  std::optional<ScalarRegion> activation;
  int64_t firstPosition;
};

class Divergence {
public:
  Divergence(const ir::Divergence &op, RowProgram &rows)
      : pattern(op.pattern, sizesOf(op, rows.environment()), rows),
        target(op.target.getDefiningOp<ir::ScoreOp>(), rows.environment()),
        scores(op.scores.getDefiningOp<ir::ScoreOp>(), rows.environment()),
        upstream(op.upstream ? &rows.environment().whole(op.upstream) : nullptr),
        result(rows.slotOf(op.op->getResult(0))), run(rows.environment().integer(op.run())),
        poolMax(op.poolMax) {}

  void operator()(Row row, RowValues &values) const {
    llvm::fill(values[result], 0);
    for (int64_t group = 0; group < scores.groups; ++group) {
      std::vector<int64_t> entries;
      for (auto [range, repeats] : pattern.keysOf(pattern.queryAt(row, group, values)))
        for (int64_t entry = range.begin; entry < range.end; ++entry)
          entries.insert(entries.end(), repeats, entry);
      const std::vector<double> masses = massesOf(row, group, entries);
      const double total = std::reduce(masses.begin(), masses.end());
      if (total == 0)
        continue;
      const std::vector<double> logs = logSoftmaxOf(row, group, entries);
      const std::array index{row.batch, row.query, group};
      const double factor = upstream ? upstream->at(Index(index).first(upstream->rank())) : 0;
      for (auto [entry, mass, logQ] : llvm::zip(entries, masses, logs)) {
        const double p = mass / total;
        if (upstream)
          values[result][group * pattern.sizes().keys + entry] += factor * (std::exp(logQ) - p);
        else if (p != 0)
          values[result][group] += p * (std::log(p) - logQ);
      }
    }
  }

private:
  std::vector<double> massesOf(Row row, int64_t group, std::span<const int64_t> entries) const {
    std::vector<int64_t> covered;
    for (int64_t entry : entries)
      llvm::append_range(covered, llvm::seq(entry * run, (entry + 1) * run));
    std::vector<double> sums(covered.size());
    const int64_t groups = target.groups / scores.groups;
    for (int64_t own = group * groups; own < (group + 1) * groups; ++own)
      target.add(row, own, covered, sums);
    std::vector<double> masses;
    for (auto first = sums.begin(); first != sums.end(); first += run)
      masses.push_back(std::accumulate(first + 1, first + run, *first, [&](double a, double b) {
        return poolMax && !std::isnan(b) ? std::max(a, b) : a + b;
      }));
    return masses;
  }

  std::vector<double> logSoftmaxOf(Row row, int64_t group, std::span<const int64_t> entries) const {
    std::vector<double> logs(entries.size());
    scores.add(row, group, entries, logs);
    const double top = std::ranges::max(logs);
    double sum = 0;
    for (double score : logs)
      sum += std::exp(score - top);
    for (double &score : logs)
      score = score - top - std::log(sum);
    return logs;
  }

  Pattern pattern;
  ScoreTerms target, scores;
  const Tensor *upstream;
  Slot result;
  int64_t run;
  bool poolMax;
};

class ScoreGradient {
public:
  ScoreGradient(ir::ScoreGradOp op, Environment &environment)
      : terms(op.score(), environment), steps(environment),
        upstream(steps.slotOf(op.getUpstream())) {
    if (!op.getPullback().empty())
      pullback.emplace(op.getPullback(), environment);
  }

  /// `given` is the upstream's row.
  void ofQuery(Row row, std::span<const double> given, std::span<double> gradient) const {
    llvm::fill(gradient, 0);
    visit(row, given, [&](int64_t, Run &run, Lanes, Lanes slopes) {
      for (auto [lane, slope] : llvm::enumerate(slopes))
        addScaled(&gradient[run.query.head * terms.depth], terms.scale * slope,
                  &run.keyLines[lane * terms.depth], terms.depth);
    });
  }

  void ofWeights(Row row, std::span<const double> given, std::span<double> gradient) const {
    llvm::fill(gradient, 0);
    visit(row, given, [&](int64_t, Run &run, Lanes own, Lanes) {
      gradient[run.query.head] += dot(own.data(), run.activated.data(), own.size());
    });
  }

  void ofKeys(Row row, std::vector<Addend> &addends) const {
    const int64_t depth = terms.depth, heads = terms.queries.size(2) / terms.groups;
    std::vector<double> sums(runLength * depth);
    visit(row, upstreamOf(row), [&](int64_t group, Run &run, Lanes, Lanes slopes) {
      for (auto [lane, slope] : llvm::enumerate(slopes))
        addScaled(&sums[lane * depth], terms.scale * slope, run.queryLine.data(), depth);
      if ((run.query.head + 1) % heads != 0)
        return;
      for (auto [lane, entry] : llvm::enumerate(run.entries)) {
        const int64_t key = (row.batch * terms.keys.size(1) + entry) * terms.keyGroups;
        for (int64_t c = 0; c < depth; ++c)
          addends.push_back({(key + terms.keyGroupOf(group)) * depth + c,
                             std::exchange(sums[lane * depth + c], 0)});
      }
    });
  }

  void ofTable(Row row, size_t table, std::vector<Addend> &addends) const {
    visit(row, upstreamOf(row), [&](int64_t, Run &run, Lanes, Lanes) {
      if (pullback)
        pullback->forEachAddend(
            table, run.entries.size(), run.registers,
            [&](int64_t place, double term) { addends.push_back({place, term}); });
    });
  }

private:
  using Run = ScoreTerms::Run;
  using Lanes = std::span<const double>;

  std::vector<double> upstreamOf(Row row) const {
    RowValues values;
    steps.runOne(row, values);
    return std::move(values[upstream]);
  }

  /// Calls `use(group, run, upstream, gradient of the products)`. An entry whose upstream is 0 adds
  /// nothing, whatever its key holds.
  void visit(Row row, std::span<const double> given,
             llvm::function_ref<void(int64_t, Run &, Lanes, Lanes)> use) const {
    const int64_t width = terms.keys.size(1);
    for (int64_t group = 0; group < terms.groups; ++group) {
      std::vector<int64_t> entries;
      std::vector<double> counted;
      for (auto [entry, slope] : llvm::enumerate(given.subspan(group * width, width))) {
        if (slope != 0) {
          entries.push_back(int64_t(entry));
          counted.push_back(slope);
        }
      }
      terms.visit(row, group, entries, [&](Run &run) {
        const Lanes own = Lanes(counted).subspan(run.place, run.entries.size());
        std::array<double, runLength> slopes{};
        addScaled(slopes.data(), run.weight, own.data(), own.size());
        if (pullback)
          pullback->pullBack(run.query, run.entries, run.products, slopes, run.registers);
        use(group, run, own, Lanes(slopes).first(own.size()));
      });
    }
  }

  ScoreTerms terms;
  RowProgram steps;
  Slot upstream;
  std::optional<ScalarRegion> pullback;
};

} // namespace

Pattern::Sizes sizesOf(const ir::Divergence &divergence, const Environment &environment) {
  const ir::ScoresLayout layout = ir::layoutOfScores(divergence.scores);
  auto size = [&](const Expr &expr) { return environment.integer(expr); };
  return {size(layout.batch),  size(layout.queries), size(layout.entries),
          size(layout.groups), size(layout.stride),  size(layout.tokens)};
}

Step makeDivergence(const ir::Divergence &divergence, RowProgram &rows) {
  return shareAsStep<Divergence>(divergence, rows);
}

Step makeListPools(ir::ListPoolsOp op, RowProgram &rows) {
  Environment &environment = rows.environment();
  return [list = rows.slotOf(op.getList()), result = rows.slotOf(op.getResult()),
          tokens = size_t(environment.shapeOf(op.getList()).back()),
          stride = size_t(environment.integer(op.getStride()))](Row, RowValues &values) {
    const size_t pools = tokens / stride;
    for (auto [place, pool] : llvm::enumerate(values[result])) {
      const double last = values[list][place / pools * tokens + (place % pools + 1) * stride - 1];
      pool = last < 0 ? -1 : std::floor(last / double(stride));
    }
  };
}

Step makeScoreGradient(ir::ScoreGradOp op, mlir::OpResult result, RowProgram &rows) {
  const auto &score = rows.environment().shared<ScoreGradient>(op);
  if (!isTotal(result)) {
    const auto method =
        result == op.getDQuery() ? &ScoreGradient::ofQuery : &ScoreGradient::ofWeights;
    return [&score, method, upstream = rows.slotOf(op.getUpstream()),
            slot = rows.slotOf(result)](Row row, RowValues &values) {
      (score.*method)(row, values[upstream], values[slot]);
    };
  }
  const RowLayout queries = rows.environment().layoutOf(op.score().getQuery());
  if (result == op.getDKey())
    return makeTotal(result, rows, queries, [&score](Row row, std::vector<Addend> &addends) {
      score.ofKeys(row, addends);
    });
  const size_t table = result.getResultNumber() - op.getDTables()[0].getResultNumber();
  return makeTotal(result, rows, queries, [&score, table](Row row, std::vector<Addend> &addends) {
    score.ofTable(row, table, addends);
  });
}

} // namespace sparse_attn::interpreter

#include "compiler/Interpreter/Gradients.h"
#include "compiler/Interpreter/LazyRows.h"
#include "compiler/Interpreter/Patterns.h"
#include "compiler/Interpreter/ScalarRegion.h"
#include "compiler/Interpreter/Softmax.h"
#include "dialect/SparseAttn/Shapes.h"
#include "support/Parallel.h"

namespace sparse_attn::interpreter {
namespace {

constexpr size_t lanes = ScalarRegion::lanes;

/// Recomputes the probabilities of one query at a time. Every sum has a fixed order: that of the
/// keys for a query, and that of the queries and heads for a key.
class AttendGradient {
public:
  AttendGradient(ir::AttendGradOp op, Environment &environment);

  void ofQuery(Row row, std::span<double> gradient) const;
  void ofTable(Row row, size_t table, std::vector<Addend> &addends) const;
  /// Of the key, or of the value.
  void ofKey(Row row, bool isValue, std::span<double> gradient) const;

private:
  /// Up to `lanes` keys with one head of one query, and a thread's scratch memory.
  struct Pairs {
    Query query;
    int64_t group = 0;
    std::vector<double> queryLine, upstreamLine;
    /// The keys of the pattern, how often each counts, and their lines.
    std::vector<int64_t> keys;
    std::vector<double> repeats, keyLines, valueLines;
    /// The same without those that the score drops. `from` is a key's place above.
    std::vector<int64_t> kept, from;
    std::array<double, lanes> products{}, scores{}, probabilities{}, gradients{};
    RowValues selections;
    ScalarRegion::Registers registers;
  };

  void visit(Row row, KeyRange within, Pairs &pairs, llvm::function_ref<void()> use) const;
  void visitHeads(Pairs &pairs, llvm::function_ref<void()> use) const;
  void compute(Pairs &pairs) const;
  /// For each key and group, the gradient of the key and then that of the value.
  std::vector<double> sumOverQueries(int64_t batch, KeyRange keys) const;
  const std::vector<double> &blockAt(int64_t number) const;

  RowProgram steps;
  Pattern pattern;
  const Tensor &query, &key, &value, &lse, &upstream, &delta;
  std::optional<ScalarRegion> score, pullback;
  double scale;
  int64_t keyWidth, valueWidth, groups;
  bool keyIsValue;

  /// A check that samples a few keys gets them singly. Otherwise all are computed, in blocks.
  mutable std::atomic<int64_t> singlesLeft;
  int64_t blockKeys, blocksOfBatch;
  LazyRows<double> singles, blocks;
  mutable std::once_flag allBlocks;
};

AttendGradient::AttendGradient(ir::AttendGradOp op, Environment &environment)
    : steps(environment),
      pattern(op.getPattern(), Pattern::sizesOf(op, op.getKey(), environment), steps),
      query(environment.whole(op.getQuery())), key(environment.whole(op.getKey())),
      value(environment.whole(op.getValue())), lse(environment.whole(op.getLse())),
      upstream(environment.whole(op.getUpstream())), delta(environment.whole(op.getDelta())),
      scale(environment.real(ir::scaleOf(op))), keyWidth(query.size(3)),
      valueWidth(upstream.size(3)), groups(key.rank() == 4 ? key.size(2) : 1),
      keyIsValue(op.getKey() == op.getValue()),
      singlesLeft(environment.audit() ? 64 + key.size(0) * key.size(1) / 8 : 0),
      blockKeys(std::clamp<int64_t>(key.size(0) * key.size(1) / (4 * usableCores()), 1,
                                    std::max<int64_t>(key.size(1), 1))),
      blocksOfBatch((key.size(1) + blockKeys - 1) / blockKeys),
      singles(environment.audit() ? key.size(0) * key.size(1) : 0),
      blocks(key.size(0) * blocksOfBatch) {
  if (op.getScore().empty())
    return;
  score.emplace(op.getScore(), environment);
  pullback.emplace(op.getPullback(), environment);
}

void AttendGradient::visit(Row row, KeyRange within, Pairs &pairs,
                           llvm::function_ref<void()> use) const {
  steps.runOne(row, pairs.selections);
  for (int64_t first = 0; first < pattern.sizes().heads; first += pattern.sharingHeads()) {
    const Query heads = pattern.queryAt(row, first, pairs.selections);
    auto flush = [&] {
      pairs.query = heads;
      if (!pairs.keys.empty())
        visitHeads(pairs, use);
      pairs.keys.clear();
      pairs.repeats.clear();
    };
    for (auto [range, repeats] : pattern.keysOf(heads, within)) {
      for (int64_t position = range.begin; position < range.end; ++position) {
        pairs.keys.push_back(position);
        pairs.repeats.push_back(double(repeats));
        if (pairs.keys.size() == lanes)
          flush();
      }
    }
    flush();
  }
}

void AttendGradient::visitHeads(Pairs &pairs, llvm::function_ref<void()> use) const {
  pairs.queryLine.resize(keyWidth);
  pairs.upstreamLine.resize(valueWidth);
  pairs.keyLines.resize(lanes * keyWidth);
  pairs.valueLines.resize(lanes * valueWidth);
  pairs.group = -1;
  for (int64_t i = 0; i < pattern.sharingHeads(); ++i, ++pairs.query.head) {
    const int64_t group = pairs.query.head / (pattern.sizes().heads / groups);
    if (std::exchange(pairs.group, group) != group) {
      for (auto [lane, position] : llvm::enumerate(pairs.keys)) {
        key.readKey(pairs.query.batch, position, group,
                    std::span(pairs.keyLines).subspan(lane * keyWidth, keyWidth));
        value.readKey(pairs.query.batch, position, group,
                      std::span(pairs.valueLines).subspan(lane * valueWidth, valueWidth));
      }
    }
    compute(pairs);
    use();
  }
}

void AttendGradient::compute(Pairs &pairs) const {
  const std::array index{pairs.query.batch, pairs.query.index, pairs.query.head};
  query.readLine(index, pairs.queryLine);
  upstream.readLine(index, pairs.upstreamLine);
  for (size_t lane = 0; lane < pairs.keys.size(); ++lane)
    pairs.scores[lane] = pairs.products[lane] =
        scale * dot(pairs.queryLine.data(), &pairs.keyLines[lane * keyWidth], keyWidth);
  if (score)
    score->modifyScores(pairs.query, pairs.keys, pairs.scores, pairs.registers);

  const double total = lse.at(Index(index)), common = delta.at(Index(index));
  pairs.kept.clear();
  pairs.from.clear();
  for (size_t lane = 0; lane < pairs.keys.size(); ++lane) {
    if (pairs.scores[lane] == minusInfinity)
      continue;
    const size_t to = pairs.kept.size();
    pairs.kept.push_back(pairs.keys[lane]);
    pairs.from.push_back(int64_t(lane));
    pairs.products[to] = pairs.products[lane];
    pairs.probabilities[to] = pairs.repeats[lane] * std::exp(pairs.scores[lane] - total);
    pairs.gradients[to] =
        pairs.probabilities[to] *
        (dot(pairs.upstreamLine.data(), &pairs.valueLines[lane * valueWidth], valueWidth) - common);
  }
  if (pullback)
    pullback->pullBack(pairs.query, pairs.kept, pairs.products, pairs.gradients, pairs.registers);
}

void AttendGradient::ofQuery(Row row, std::span<double> gradient) const {
  llvm::fill(gradient, 0);
  Pairs pairs;
  visit(row, {0, key.size(1)}, pairs, [&] {
    for (auto [lane, from] : llvm::enumerate(pairs.from))
      addScaled(&gradient[pairs.query.head * keyWidth], scale * pairs.gradients[lane],
                &pairs.keyLines[from * keyWidth], keyWidth);
  });
}

void AttendGradient::ofTable(Row row, size_t table, std::vector<Addend> &addends) const {
  Pairs pairs;
  visit(row, {0, key.size(1)}, pairs, [&] {
    pullback->forEachAddend(table, pairs.kept.size(), pairs.registers,
                            [&](int64_t place, double term) { addends.push_back({place, term}); });
  });
}

std::vector<double> AttendGradient::sumOverQueries(int64_t batch, KeyRange keys) const {
  const int64_t line = keyWidth + valueWidth;
  std::vector<double> sums((keys.end - keys.begin) * groups * line);
  Pairs pairs;
  for (int64_t index = 0; index < pattern.sizes().queries; ++index) {
    visit({batch, index}, keys, pairs, [&] {
      for (auto [lane, position] : llvm::enumerate(pairs.kept)) {
        double *sum = &sums[((position - keys.begin) * groups + pairs.group) * line];
        addScaled(sum, scale * pairs.gradients[lane], pairs.queryLine.data(), keyWidth);
        addScaled(keyIsValue ? sum : sum + keyWidth, pairs.probabilities[lane],
                  pairs.upstreamLine.data(), valueWidth);
      }
    });
  }
  return sums;
}

const std::vector<double> &AttendGradient::blockAt(int64_t number) const {
  return blocks.get(number, [&] {
    const int64_t first = number % blocksOfBatch * blockKeys;
    return sumOverQueries(number / blocksOfBatch,
                          {first, std::min(first + blockKeys, key.size(1))});
  });
}

void AttendGradient::ofKey(Row row, bool isValue, std::span<double> gradient) const {
  const int64_t line = keyWidth + valueWidth;
  const double *sums = nullptr;
  if (singlesLeft-- > 0) {
    sums = singles
               .get(row.batch * key.size(1) + row.query,
                    [&] { return sumOverQueries(row.batch, {row.query, row.query + 1}); })
               .data();
  } else {
    std::call_once(allBlocks, [&] {
      onAllCores(key.size(0) * blocksOfBatch, [&](WorkQueue &queue) {
        while (std::optional<int64_t> number = queue.next())
          blockAt(*number);
      });
    });
    sums = &blockAt(row.batch * blocksOfBatch +
                    row.query / blockKeys)[row.query % blockKeys * groups * line];
  }
  llvm::fill(gradient, 0);
  for (int64_t group = 0; group < groups; ++group)
    std::copy_n(sums + group * line + (isValue ? keyWidth : 0), isValue ? valueWidth : keyWidth,
                &gradient[group * (gradient.size() / groups)]);
}

} // namespace

Step makeAttendGradient(ir::AttendGradOp op, mlir::OpResult result, RowProgram &rows) {
  const auto &attend = rows.environment().shared<AttendGradient>(op);
  const Slot slot = rows.slotOf(result);
  if (result == op.getDQuery())
    return [&attend, slot](Row row, RowValues &values) { attend.ofQuery(row, values[slot]); };
  if (!isTotal(result))
    return [&attend, slot, isValue = result == op.getDValue()](Row row, RowValues &values) {
      attend.ofKey(row, isValue, values[slot]);
    };
  const size_t table = result.getResultNumber() - op.getDTables()[0].getResultNumber();
  return makeTotal(result, rows, rows.environment().layoutOf(op.getQuery()),
                   [&attend, table](Row row, std::vector<Addend> &addends) {
                     attend.ofTable(row, table, addends);
                   });
}

} // namespace sparse_attn::interpreter

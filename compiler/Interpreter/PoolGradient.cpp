#include "compiler/Interpreter/Gradients.h"
#include "compiler/Interpreter/KeySet.h"
#include "compiler/Interpreter/LazyRows.h"
#include "compiler/Interpreter/Softmax.h"
#include "dialect/SparseAttn/Shapes.h"

namespace sparse_attn::interpreter {
namespace {

/// What one element of a pool has made of its members.
class Summary {
public:
  explicit Summary(ir::PoolKind kind) : kind(kind) {}

  void add(double value, double logit) {
    double rank = kind == ir::PoolKind::Max ? value : logit;
    if (rank > largest || std::isnan(rank)) {
      double shrink = kind == ir::PoolKind::Max ? 0 : std::exp(largest - rank);
      total *= shrink;
      sum *= shrink;
      largest = rank;
    }
    double weight = weightOf(value, logit);
    total += weight;
    sum += weight * value;
  }

  /// The derivatives of the element by a member's value, and by its logit.
  double byValue(double value, double logit) const {
    double weight = weightOf(value, logit);
    return weight == 0 ? 0 : weight / total;
  }
  double byLogit(double value, double logit) const {
    return byValue(value, logit) * (value - sum / total);
  }

private:
  /// All logits of a mean are 0.
  double weightOf(double value, double logit) const {
    if (kind == ir::PoolKind::Max)
      return value == largest ? 1 : 0;
    return logit == minusInfinity ? 0 : std::exp(logit - largest);
  }

  ir::PoolKind kind;
  double largest = minusInfinity, total = 0, sum = 0;
};

struct Windows {
  Windows(ir::PoolGradOp op, const Environment &environment)
      : kind(op.getKind()), stride(environment.integer(op.getStride())),
        window(environment.integer(op.windowSize())) {}

  KeyRange membersOf(int64_t pool) const {
    return {std::max<int64_t>(stride * (pool + 1) - window, 0), stride * (pool + 1)};
  }

  ir::PoolKind kind;
  int64_t stride, window;
};

Step makeOfScores(ir::PoolGradOp op, RowProgram &rows) {
  return [windows = Windows(op, rows.environment()), input = rows.slotOf(op.getInput()),
          upstream = rows.slotOf(op.getUpstream()), gradient = rows.slotOf(op.getDInput()),
          entries = rows.environment().shapeOf(op.getInput()).back()](Row, RowValues &values) {
    llvm::fill(values[gradient], 0);
    int64_t pools = entries / windows.stride;
    for (int64_t place = 0; place < std::ssize(values[upstream]); ++place) {
      int64_t line = place / pools * entries;
      auto [begin, end] = windows.membersOf(place % pools);
      Summary summary(windows.kind);
      for (int64_t i = line + begin; i < line + end; ++i)
        summary.add(values[input][i], 0);
      for (int64_t i = line + begin; i < line + end; ++i)
        values[gradient][i] += values[upstream][place] * summary.byValue(values[input][i], 0);
    }
  };
}

/// Its rows are tokens.
class KeyPoolGradient : Windows {
public:
  KeyPoolGradient(ir::PoolGradOp op, Environment &environment)
      : Windows(op, environment), input(environment.whole(op.getInput())),
        upstream(environment.whole(op.getUpstream())),
        gate(op.getGate() ? &environment.whole(op.getGate()) : nullptr),
        bias(op.getBias() ? &environment.whole(op.getBias()) : nullptr), split(op.getSplit()),
        groups(input.rank() == 4 ? input.size(2) : 1), channels(input.size(input.rank() - 1)),
        width(upstream.size(input.rank() - 1)), pools(upstream.size(1)),
        summaries(input.size(0) * pools) {}

  /// Calls `add(place in the row, place in the bias, term)` for what each pool gives the token's
  /// values, or its logits.
  template <typename Add>
  void visit(Row row, bool ofLogits, const Add &add) const {
    std::vector<double> given(width);
    for (int64_t pool = row.query / stride; pool < pools && membersOf(pool).begin <= row.query;
         ++pool) {
      const std::vector<Summary> &all = summariesOf(row.batch, pool);
      for (int64_t group = 0; group < groups; ++group) {
        upstream.readKey(row.batch, pool, group, given);
        const Member member = read(row.batch, pool, row.query, group);
        for (int64_t c = 0, at = member.first; c < width; ++c, ++at) {
          const Summary &summary = all[group * width + c];
          add(group * channels + at, member.biasRow * channels + at,
              given[c] * (ofLogits ? summary.byLogit(member.values[at], member.logits[at])
                                   : summary.byValue(member.values[at], member.logits[at])));
        }
      }
    }
  }

private:
  /// A token in one pool, which reads its channels from `first` on.
  struct Member {
    std::vector<double> values, logits;
    int64_t first, biasRow;
  };

  Member read(int64_t batch, int64_t pool, int64_t token, int64_t group) const {
    int64_t slot = token + window - membersOf(pool).end;
    Member member{std::vector<double>(channels), std::vector<double>(channels),
                  split ? slot / stride * width : 0, split ? slot % stride : slot};
    if (bias)
      bias->readLine(std::array{member.biasRow}, member.logits);
    if (gate) {
      gate->readKey(batch, token, group, member.values);
      addScaled(member.logits.data(), 1, member.values.data(), channels);
    }
    input.readKey(batch, token, group, member.values);
    return member;
  }

  const std::vector<Summary> &summariesOf(int64_t batch, int64_t pool) const {
    return summaries.get(batch * pools + pool, [&] {
      std::vector<Summary> all(groups * width, Summary(kind));
      for (int64_t token = membersOf(pool).begin; token < membersOf(pool).end; ++token) {
        for (int64_t group = 0; group < groups; ++group) {
          const Member member = read(batch, pool, token, group);
          for (int64_t c = 0; c < width; ++c)
            all[group * width + c].add(member.values[member.first + c],
                                       member.logits[member.first + c]);
        }
      }
      return all;
    });
  }

  const Tensor &input, &upstream;
  const Tensor *gate, *bias;
  bool split;
  /// The last axes of the input and of the pools are `channels` and `width`.
  int64_t groups, channels, width, pools;
  LazyRows<Summary> summaries;
};

} // namespace

Step makePoolGradient(ir::PoolGradOp op, mlir::OpResult result, RowProgram &rows) {
  if (ir::poolsScores(op))
    return makeOfScores(op, rows);
  Environment &environment = rows.environment();
  const auto &pool = environment.shared<KeyPoolGradient>(op);
  if (result == op.getDBias())
    return makeTotal(result, rows, environment.layoutOf(op.getInput()),
                     [&pool](Row row, std::vector<Addend> &addends) {
                       pool.visit(row, /*ofLogits=*/true, [&](int64_t, int64_t place, double term) {
                         addends.push_back({place, term});
                       });
                     });
  return [&pool, ofLogits = result == op.getDGate(),
          slot = rows.slotOf(result)](Row row, RowValues &values) {
    llvm::fill(values[slot], 0);
    pool.visit(row, ofLogits,
               [&](int64_t place, int64_t, double term) { values[slot][place] += term; });
  };
}

} // namespace sparse_attn::interpreter

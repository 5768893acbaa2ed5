#include "compiler/Interpreter/Rounding.h"
#include "compiler/Interpreter/RowProgram.h"
#include "compiler/Interpreter/Softmax.h"
#include "dialect/SparseAttn/Shapes.h"

#include <bit>

namespace sparse_attn::interpreter {
namespace {

struct Member {
  double value = 0;
  double slack = 0;
  double logit = 0;
  double logitSlack = 0;
};

Member maximumOf(std::span<const Member> members) {
  double largest = minusInfinity;
  double upper = minusInfinity;
  double lower = minusInfinity;
  for (const Member &member : members) {
    if (std::isnan(member.value))
      return {member.value};
    largest = std::max(largest, member.value);
    upper = std::max(upper, member.value + member.slack);
    lower = std::max(lower, member.value - member.slack);
  }
  return {largest, std::max(upper - largest, largest - lower)};
}

/// `type` holds each member.
Member meanOf(std::span<const Member> members, ElementType type) {
  Member sum;
  double magnitudes = 0;
  double smallest = -minusInfinity;
  for (const Member &member : members) {
    sum.value += member.value;
    sum.slack += member.slack;
    magnitudes += std::abs(member.value);
    if (member.value != 0)
      smallest = std::min(smallest, std::abs(member.value));
  }
  // A few 16-bit numbers mostly add up exactly, and their mean then often lies halfway between
  // two others. Any slack would leave all those open.
  double lastBit = type == ElementType::BF16 ? 0x1p-8 : type == ElementType::F16 ? 0x1p-11 : 0;
  auto count = double(members.size());
  if (magnitudes * f32Error > smallest * lastBit || sum.slack != 0)
    sum.slack += (count - 1) * f32Error * magnitudes;
  if (!std::has_single_bit(members.size()))
    sum.slack += 4 * f32Error * std::abs(sum.value);
  return {sum.value / count, sum.slack / count};
}

Member softmaxOf(std::span<const Member> members) {
  double largest = minusInfinity;
  for (const Member &member : members)
    largest = std::max(largest, member.logit);
  Member sum;
  double total = 0;
  double magnitudes = 0;
  double ofWeights = 0;
  for (const Member &member : members) {
    double weight = std::exp(member.logit - largest);
    total += weight;
    sum.value += weight * member.value;
    if (weight == 0)
      continue;
    // The logit and its distance from the largest round, and then a fast exponential.
    double error =
        member.logitSlack + (4 + 2 * (std::abs(member.logit) + std::abs(largest))) * f32Error;
    magnitudes += weight * std::abs(member.value);
    ofWeights += weight * error;
    sum.slack += weight * (member.slack + error * std::abs(member.value));
  }
  double mean = sum.value / total;
  sum.slack +=
      ofWeights * std::abs(mean) + (2 * double(members.size()) + 4) * f32Error * magnitudes;
  return {mean, sum.slack / total};
}

/// What pools of keys and of scores share.
class Pool {
public:
  Pool(ir::PoolOp op, RowProgram &rows)
      : kind(op.getKind()), stride(rows.environment().integer(op.getStride())),
        window(rows.environment().integer(op.windowSize())),
        type(ir::poolsScores(op) ? ElementType::F32 : rows.environment().floatType()),
        result(rows.slotOf(op.getResult())),
        width(rows.environment().shapeOf(op.getResult()).back()) {}

protected:
  int64_t endOf(int64_t pool) const { return stride * (pool + 1); }
  int64_t beginOf(int64_t pool) const { return std::max<int64_t>(endOf(pool) - window, 0); }

  void combine(std::span<const Member> members, RowValues &values, int64_t place) const {
    Member pooled = kind == ir::PoolKind::Softmax ? softmaxOf(members)
                    : kind == ir::PoolKind::Max   ? maximumOf(members)
                                                  : meanOf(members, type);
    values[result][place] = pooled.value;
    if (!values[slackOf(result)].empty())
      values[slackOf(result)][place] = pooled.slack;
  }

  ir::PoolKind kind;
  int64_t stride, window;
  ElementType type;
  Slot result;
  /// The last axis of the result.
  int64_t width;
};

class ScorePool : Pool {
public:
  ScorePool(ir::PoolOp op, RowProgram &rows)
      : Pool(op, rows), input(rows.slotOf(op.getInput())),
        entries(rows.environment().shapeOf(op.getInput()).back()) {}

  void operator()(Row, RowValues &values) const {
    const std::vector<double> &slack = values[slackOf(input)];
    std::vector<Member> members;
    for (int64_t place = 0; place < std::ssize(values[result]); ++place) {
      int64_t line = place / width * entries;
      members.clear();
      for (int64_t i = line + beginOf(place % width); i < line + endOf(place % width); ++i)
        members.push_back({values[input][i], slack.empty() ? 0 : slack[i]});
      combine(members, values, place);
    }
  }

private:
  Slot input;
  int64_t entries;
};

/// Its rows are pools.
class KeyPool : Pool {
public:
  KeyPool(ir::PoolOp op, RowProgram &rows)
      : Pool(op, rows), input(rows.environment().whole(op.getInput())), split(op.getSplit()) {
    Environment &environment = rows.environment();
    auto add = [&](const Tensor *tensor, double Member::*field) {
      if (tensor)
        fields.emplace_back(tensor, field);
    };
    add(&input, &Member::value);
    add(environment.wholeSlack(op.getInput()), &Member::slack);
    if (op.getGate()) {
      add(&environment.whole(op.getGate()), &Member::logit);
      add(environment.wholeSlack(op.getGate()), &Member::logitSlack);
    }
    if (op.getBias())
      bias = &environment.whole(op.getBias());
  }

  void operator()(Row row, RowValues &values) const {
    int64_t count = endOf(row.query) - beginOf(row.query);
    // [channel][member]
    std::vector<Member> members(width * count);
    for (int64_t group = 0; group * width < std::ssize(values[result]); ++group) {
      read(row, group, members);
      for (int64_t channel = 0; channel < width; ++channel)
        combine(std::span(members).subspan(channel * count, count), values,
                group * width + channel);
    }
    roundLine(type, values[result], values[slackOf(result)]);
  }

private:
  void read(Row row, int64_t group, std::span<Member> members) const {
    int64_t count = std::ssize(members) / width;
    std::vector<double> line(input.size(input.rank() - 1));
    for (int64_t member = 0; member < count; ++member) {
      int64_t slot = window - count + member;
      int64_t first = split ? slot / stride * width : 0;
      for (auto [tensor, field] : fields) {
        tensor->readKey(row.batch, beginOf(row.query) + member, group, line);
        for (int64_t channel = 0; channel < width; ++channel)
          members[channel * count + member].*field = line[first + channel];
      }
      if (!bias)
        continue;
      bias->readLine(std::array{split ? slot % stride : slot}, line);
      for (int64_t channel = 0; channel < width; ++channel)
        members[channel * count + member].logit += line[first + channel];
    }
  }

  const Tensor &input;
  const Tensor *bias = nullptr;
  /// The tensors that are shaped like the input, and what each tells of a member.
  std::vector<std::pair<const Tensor *, double Member::*>> fields;
  bool split;
};

} // namespace

Step makePool(ir::PoolOp op, RowProgram &rows) {
  return ir::poolsScores(op) ? shareAsStep<ScorePool>(op, rows) : shareAsStep<KeyPool>(op, rows);
}

} // namespace sparse_attn::interpreter

#include "compiler/Interpreter/Patterns.h"
#include "compiler/Interpreter/RowProgram.h"
#include "compiler/Interpreter/ScalarRegion.h"
#include "compiler/Interpreter/Softmax.h"
#include "dialect/SparseAttn/Shapes.h"

namespace sparse_attn::interpreter {
namespace {

class Attend {
public:
  Attend(ir::AttendOp op, RowProgram &rows);
  void operator()(Row row, RowValues &values) const;

private:
  /// The state of the consecutive heads that share their keys, and so go through them together.
  struct Heads {
    Query first;
    const double *queries = nullptr;
    std::vector<Softmax> softmaxes;
    /// The keys that are next, and how often each counts.
    std::vector<int64_t> keys;
    std::vector<double> repeats;
    /// [head][key]
    std::vector<std::array<double, ScalarRegion::lanes>> scores;
    std::vector<double> line;
    ScalarRegion::Registers registers;
  };

  void attendHeads(Heads &heads) const;
  void computeScores(Heads &heads) const;
  void addValues(Heads &heads) const;
  /// Reads the part of a key or value that `group` of heads sees into `line`.
  static void readKey(const Tensor &tensor, int64_t batch, int64_t key, int64_t group,
                      std::span<double> line);

  Selection selection;
  const Tensor &key;
  const Tensor &value;
  const Tensor *sinks = nullptr;
  std::optional<ScalarRegion> score;
  Slot query, out, lse;
  double scale;
  int64_t keyWidth, valueWidth, headsPerGroup;
};

Attend::Attend(ir::AttendOp op, RowProgram &rows)
    : selection(op, rows.environment()), key(rows.environment().whole(op.getKey())),
      value(rows.environment().whole(op.getValue())), query(rows.slotOf(op.getQuery())),
      out(rows.slotOf(op.getOut())), lse(rows.slotOf(op.getLse())),
      scale(rows.environment().real(ir::scaleOf(op))), keyWidth(key.size(key.rank() - 1)),
      valueWidth(rows.environment().shapeOf(op.getOut()).back()),
      headsPerGroup(selection.sizes().heads / (key.rank() == 4 ? key.size(2) : 1)) {
  if (op.getSinks())
    sinks = &rows.environment().whole(op.getSinks());
  if (!op.getScore().empty())
    score.emplace(op.getScore(), rows.environment());
}

void Attend::operator()(Row row, RowValues &values) const {
  int64_t together = selection.sharingHeads();
  Heads heads;
  heads.scores.resize(together);
  heads.line.resize(std::max(keyWidth, valueWidth));
  for (int64_t first = 0; first < selection.sizes().heads; first += together) {
    heads.first = selection.queryAt(row, first);
    heads.queries = values[query].data() + first * keyWidth;
    heads.softmaxes.clear();
    for (int64_t head = first; head < first + together; ++head)
      heads.softmaxes.emplace_back(std::span(values[out]).subspan(head * valueWidth, valueWidth),
                                   sinks ? sinks->at({head}) : minusInfinity);
    attendHeads(heads);
    for (int64_t i = 0; i < together; ++i)
      values[lse][first + i] = heads.softmaxes[i].finish();
  }
}

void Attend::attendHeads(Heads &heads) const {
  auto flush = [&] {
    computeScores(heads);
    addValues(heads);
    heads.keys.clear();
    heads.repeats.clear();
  };
  for (auto [range, repeats] : selection.keysOf(heads.first)) {
    for (int64_t position = range.begin; position < range.end; ++position) {
      heads.keys.push_back(position);
      heads.repeats.push_back(double(repeats));
      if (heads.keys.size() == ScalarRegion::lanes)
        flush();
    }
  }
  flush();
}

void Attend::computeScores(Heads &heads) const {
  for (auto [lane, position] : llvm::enumerate(heads.keys)) {
    for (int64_t i = 0, groupEnd = 0; i < std::ssize(heads.scores); ++i) {
      if (int64_t head = heads.first.head + i; head >= groupEnd) {
        int64_t group = head / headsPerGroup;
        groupEnd = (group + 1) * headsPerGroup;
        readKey(key, heads.first.batch, position, group, std::span(heads.line).first(keyWidth));
      }
      heads.scores[i][lane] =
          scale * dot(heads.queries + i * keyWidth, heads.line.data(), keyWidth);
    }
  }
  if (!score)
    return;
  Query one = heads.first;
  for (auto &scores : heads.scores) {
    score->modifyScores(one, heads.keys, scores, heads.registers);
    ++one.head;
  }
}

void Attend::addValues(Heads &heads) const {
  for (auto [lane, position] : llvm::enumerate(heads.keys)) {
    for (int64_t i = 0, groupEnd = 0; i < std::ssize(heads.scores); ++i) {
      // Not a weight of 0: the value of a dropped key may be NaN.
      if (heads.scores[i][lane] == minusInfinity)
        continue;
      if (int64_t head = heads.first.head + i; head >= groupEnd) {
        int64_t group = head / headsPerGroup;
        groupEnd = (group + 1) * headsPerGroup;
        readKey(value, heads.first.batch, position, group, std::span(heads.line).first(valueWidth));
      }
      heads.softmaxes[i].add(heads.scores[i][lane], heads.repeats[lane], heads.line.data());
    }
  }
}

void Attend::readKey(const Tensor &tensor, int64_t batch, int64_t key, int64_t group,
                     std::span<double> line) {
  // A latent tensor has no axis of groups.
  std::array index{batch, key, group};
  tensor.readLine(Index(index).first(tensor.rank() - 1), line);
}

} // namespace

Step makeAttend(ir::AttendOp op, RowProgram &rows) {
  return [attend = std::make_shared<const Attend>(op, rows)](Row row, RowValues &values) {
    (*attend)(row, values);
  };
}

} // namespace sparse_attn::interpreter

#include "compiler/Interpreter/Patterns.h"
#include "compiler/Interpreter/Requests.h"
#include "compiler/Interpreter/RowProgram.h"
#include "compiler/Interpreter/ScalarRegion.h"
#include "compiler/Interpreter/Softmax.h"
#include "dialect/SparseAttn/Shapes.h"

#include <numeric>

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

  struct Source {
    Pattern pattern;
    const Tensor &key;
    const Tensor &value;
    int64_t headsPerGroup;
    /// Empty if all keys exist.
    std::vector<bool> missing;
  };

  void attendHeads(const Source &source, Heads &heads) const;
  void computeScores(const Source &source, Heads &heads) const;
  void addValues(const Source &source, Heads &heads) const;

  std::vector<Source> sources;
  const Tensor *sinks = nullptr;
  std::optional<ScalarRegion> score;
  Slot query, out, lse;
  double scale;
  int64_t keyWidth, valueWidth;
  /// So many consecutive heads have the same keys in every source.
  int64_t together = 0;
};

Attend::Attend(ir::AttendOp op, RowProgram &rows)
    : query(rows.slotOf(op.getQuery())), out(rows.slotOf(op.getOut())),
      lse(rows.slotOf(op.getLse())), scale(rows.environment().real(ir::scaleOf(op))),
      keyWidth(rows.environment().shapeOf(op.getQuery()).back()),
      valueWidth(rows.environment().shapeOf(op.getOut()).back()) {
  Environment &environment = rows.environment();
  for (auto [key, value, pattern] : ir::sourcesOf(op)) {
    Pattern::Sizes sizes = Pattern::sizesOf(op, key, environment);
    // Pools are dear, and most queries read most of them.
    auto read = [&](mlir::Value tensor) -> const Tensor & {
      return sizes.stride > 1 ? environment.complete(tensor) : environment.whole(tensor);
    };
    const Tensor &keys = read(key);
    sources.push_back(
        {Pattern(pattern, sizes, rows), keys, read(value),
         sizes.heads / (keys.rank() == 4 ? keys.size(2) : 1),
         environment.request() ? environment.request()->missingKeys(key) : std::vector<bool>()});
    together = std::gcd(together, sources.back().pattern.sharingHeads());
  }
  if (op.getSinks())
    sinks = &rows.environment().whole(op.getSinks());
  if (!op.getScore().empty())
    score.emplace(op.getScore(), rows.environment());
}

void Attend::operator()(Row row, RowValues &values) const {
  const Pattern &pattern = sources.front().pattern;
  Heads heads;
  heads.scores.resize(together);
  heads.line.resize(std::max(keyWidth, valueWidth));
  for (int64_t first = 0; first < pattern.sizes().heads; first += together) {
    heads.first = pattern.queryAt(row, first, values);
    heads.queries = values[query].data() + first * keyWidth;
    heads.softmaxes.clear();
    for (int64_t head = first; head < first + together; ++head)
      heads.softmaxes.emplace_back(std::span(values[out]).subspan(head * valueWidth, valueWidth),
                                   sinks ? sinks->at({head}) : minusInfinity);
    for (const Source &source : sources)
      attendHeads(source, heads);
    for (int64_t i = 0; i < together; ++i)
      values[lse][first + i] = heads.softmaxes[i].finish();
  }
}

void Attend::attendHeads(const Source &source, Heads &heads) const {
  auto flush = [&] {
    computeScores(source, heads);
    addValues(source, heads);
    heads.keys.clear();
    heads.repeats.clear();
  };
  for (auto [range, repeats] : source.pattern.keysOf(heads.first)) {
    for (int64_t position = range.begin; position < range.end; ++position) {
      if (!source.missing.empty() && source.missing[position])
        continue;
      heads.keys.push_back(position);
      heads.repeats.push_back(double(repeats));
      if (heads.keys.size() == ScalarRegion::lanes)
        flush();
    }
  }
  flush();
}

void Attend::computeScores(const Source &source, Heads &heads) const {
  for (auto [lane, position] : llvm::enumerate(heads.keys)) {
    for (int64_t i = 0, groupEnd = 0; i < std::ssize(heads.scores); ++i) {
      if (int64_t head = heads.first.head + i; head >= groupEnd) {
        int64_t group = head / source.headsPerGroup;
        groupEnd = (group + 1) * source.headsPerGroup;
        source.key.readKey(heads.first.batch, position, group,
                           std::span(heads.line).first(keyWidth));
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

void Attend::addValues(const Source &source, Heads &heads) const {
  for (auto [lane, position] : llvm::enumerate(heads.keys)) {
    for (int64_t i = 0, groupEnd = 0; i < std::ssize(heads.scores); ++i) {
      // Not a weight of 0: the value of a dropped key may be NaN.
      if (heads.scores[i][lane] == minusInfinity)
        continue;
      if (int64_t head = heads.first.head + i; head >= groupEnd) {
        int64_t group = head / source.headsPerGroup;
        groupEnd = (group + 1) * source.headsPerGroup;
        source.value.readKey(heads.first.batch, position, group,
                             std::span(heads.line).first(valueWidth));
      }
      heads.softmaxes[i].add(heads.scores[i][lane], heads.repeats[lane], heads.line.data());
    }
  }
}

} // namespace

Step makeAttend(ir::AttendOp op, RowProgram &rows) { return shareAsStep<Attend>(op, rows); }

} // namespace sparse_attn::interpreter

#include "dialect/SparseAttn/KeySplitting.h"

#include "dialect/SparseAttn/Limits.h"
#include "dialect/SparseAttn/Selections.h"
#include "dialect/SparseAttn/Views.h"

using namespace mlir;

namespace sparse_attn::ir {
namespace {

/// More heads of queries than this make enough work items.
constexpr int64_t mostRows = 8192;
/// Fewer keys take no longer than a merge.
constexpr int64_t leastKeys = 512;

/// Empty if the pattern may hold all keys. Looks no deeper than `depth`, since parts may be shared.
std::optional<Expr> widthOf(Value pattern, int depth = 2) {
  Operation *op = pattern ? pattern.getDefiningOp() : nullptr;
  if (!op || depth < 0)
    return std::nullopt;
  if (auto window = dyn_cast<WindowOp>(op))
    return min(window.getSize(), limits::extent);
  if (auto tail = dyn_cast<TailOp>(op))
    return tail.getSize();
  if (isa<IndicesOp>(op))
    return tensorInfo(op->getOperand(0)).shape.back();
  auto expand = dyn_cast<ExpandOp>(op);
  if (auto selection = asSelection(expand ? expand.getSelection().getDefiningOp() : op))
    return min(selection->k * (expand ? layoutOfScores(selection->scores).stride : 1),
               limits::extent);
  if (!isa<UnionOp, IntersectOp>(op) || op->getNumOperands() > 4)
    return std::nullopt;
  std::optional<Expr> whole;
  for (Value part : op->getOperands()) {
    const std::optional<Expr> width = widthOf(part, depth - 1);
    if (!width && isa<UnionOp>(op))
      return std::nullopt;
    if (width)
      whole = !whole ? *width : (isa<UnionOp>(op) ? *whole + *width : min(*whole, *width));
  }
  return whole;
}

} // namespace

Expr expectedKeys(AttendOp attend) {
  std::optional<Expr> most;
  for (const KeySource &source : sourcesOf(attend)) {
    Expr keys = tensorInfo(source.key).shape[1];
    if (std::optional<Expr> width = widthOf(source.pattern))
      keys = min(keys, *width);
    most = most ? max(*most, keys) : keys;
  }
  return most.value_or(0);
}

bool balancesKeys(Operation *attend) {
  ViewOp view = viewOf(attend->getOperand(1));
  const std::optional<Requests> requests = view ? requestsOf(view) : std::nullopt;
  const Length *length = requests && view.getAlong() ? requests->find(*view.getAlong()) : nullptr;
  // Keys that are ragged, or as long as their queries, have as many items as they have steps.
  return length && length->padded && tensorInfo(attend->getOperand(0)).shape[1] != *view.getAlong();
}

Expr splitKeysBucket(AttendOp attend) {
  Expr enoughKeys = less(leastKeys - 1, expectedKeys(attend));
  if (balancesKeys(attend) && !widthOf(attend.getPattern()))
    return enoughKeys;
  const std::vector<Expr> query = tensorInfo(attend.getQuery()).shape;
  // Reals, since the product may not fit 64 bits.
  return less(Expr::number(1.0) * rowsOfAllRequests(attend, query) * query[2], mostRows + 1) *
         enoughKeys;
}

} // namespace sparse_attn::ir

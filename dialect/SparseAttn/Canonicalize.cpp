// The algebra of unions and intersections. No rewrite reorders lists, drops the first use of one,
// or changes the list-free part of a pattern: a key's multiplicity depends on all three.

#include "dialect/SparseAttn/Ops.h"

using namespace mlir;

namespace sparse_attn::ir {
namespace {

/// The one pattern that is the union or the intersection of `a` and `b`, if there is one.
Value combine(Value a, Value b, bool isUnion, PatternRewriter &rewriter) {
  Operation *first = a.getDefiningOp();
  Operation *second = b.getDefiningOp();
  if (OperationEquivalence::isEquivalentTo(first, second, OperationEquivalence::IgnoreLocations))
    return a;
  auto isCausal = [](Operation *op) { return isa<CausalOp>(op) && !cast<CausalOp>(op).getLag(); };
  if (isCausal(first) && isa<WindowOp>(second))
    return isUnion ? a : b;
  if (isa<WindowOp>(first) && isCausal(second))
    return isUnion ? b : a;

  auto extent = [&](const Expr &x, const Expr &y) {
    return rewriter.getAttr<ExprAttr>(isUnion ? max(x, y) : min(x, y));
  };
  if (isa<WindowOp>(first) && isa<WindowOp>(second))
    return WindowOp::create(
        rewriter, a.getLoc(),
        extent(cast<WindowOp>(first).getSize(), cast<WindowOp>(second).getSize()));
  auto left = dyn_cast<PrefixOp>(first);
  auto right = dyn_cast<PrefixOp>(second);
  if (left && right && left.getLength() && right.getLength())
    return PrefixOp::create(rewriter, a.getLoc(), Value(),
                            extent(*left.getLength(), *right.getLength()));
  return {};
}

template <typename SetOp>
LogicalResult simplify(SetOp op, PatternRewriter &rewriter) {
  SmallVector<Value> flat;
  for (Value part : op.getParts()) {
    if (auto nested = part.getDefiningOp<SetOp>())
      llvm::append_range(flat, nested.getParts());
    else
      flat.push_back(part);
  }

  SmallVector<Value> parts;
  for (Value part : flat) {
    const bool absorbed = llvm::any_of(parts, [&](Value &earlier) {
      const Value both = combine(earlier, part, std::is_same_v<SetOp, UnionOp>, rewriter);
      if (both)
        earlier = both;
      return static_cast<bool>(both);
    });
    if (!absorbed)
      parts.push_back(part);
  }

  if (parts.size() == 1)
    rewriter.replaceOp(op, parts.front());
  else if (!llvm::equal(parts, op.getParts()))
    rewriter.modifyOpInPlace(op, [&] { op->setOperands(parts); });
  else
    return failure();
  return success();
}

} // namespace

LogicalResult UnionOp::canonicalize(UnionOp op, PatternRewriter &rewriter) {
  return simplify(op, rewriter);
}

LogicalResult IntersectOp::canonicalize(IntersectOp op, PatternRewriter &rewriter) {
  return simplify(op, rewriter);
}

} // namespace sparse_attn::ir

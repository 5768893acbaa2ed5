// The checks of the gradient ops that need no shapes.

#include "dialect/SparseAttn/Verify.h"

using namespace mlir;

namespace sparse_attn::ir {
namespace {

LogicalResult verifyUnused(Value result, StringRef reason) {
  if (result.use_empty())
    return success();
  return result.getDefiningOp()->emitOpError("result ")
         << cast<OpResult>(result).getResultNumber() << " must have no use, since " << reason;
}

} // namespace

LogicalResult verifyPullback(PullbackOp op, Region &forward) {
  if (forward.empty() != op.getPullback().empty())
    return op.emitOpError("needs a pullback if and only if it has the region that is derived");
  if (op.getTables().size() != op.getDTables().size() ||
      (forward.empty() && !op.getTables().empty()))
    return op.emitOpError("needs a pullback and one result for each table");
  const Type f32 = Float32Type::get(op.getContext());
  const Type i32 = IntegerType::get(op.getContext(), 32);
  return success(
      succeeded(verifyScalarRegion(forward, "region (x, batch, head, t, s)",
                                   {f32, i32, i32, i32, i32}, f32)) &&
      succeeded(verifyScalarRegion(op.getPullback(), "region pullback(x, dy, batch, head, t, s)",
                                   {f32, f32, i32, i32, i32, i32}, f32)));
}

StringRef AttendGradOp::getDefaultDialect() { return SparseAttnDialect::getDialectNamespace(); }

void AttendGradOp::getAsmBlockArgumentNames(Region &region, OpAsmSetValueNameFn setName) {
  SmallVector<StringRef> names{"score", "batch", "head", "t", "s"};
  if (&region == &getPullback())
    names.insert(names.begin() + 1, "dy");
  if (!region.empty())
    for (auto [argument, name] : llvm::zip(region.getArguments(), names))
      setName(argument, name);
}

LogicalResult AttendGradOp::verifyRegions() {
  if (getKey() == getValue() && failed(verifyUnused(getDValue(), "key and value are one tensor")))
    return failure();
  return verifyPullback(*this, getScore());
}

LogicalResult AccumulateOp::verify() {
  auto parent = dyn_cast_if_present<PullbackOp>((*this)->getParentOp());
  if (!parent || (*this)->getParentRegion() != &parent.getPullback())
    return emitOpError("must stand in a pullback");
  if (getTable() >= parent.getTables().size())
    return emitOpError("names table ")
           << getTable() << ", but there are " << parent.getTables().size();
  return success();
}

LogicalResult PoolGradOp::verify() {
  if ((getKind() == PoolKind::Softmax) != static_cast<bool>(getGate()) || (getBias() && !getGate()))
    return emitOpError("needs a gate, and may have a bias, if and only if it is a softmax");
  return success((getGate() || succeeded(verifyUnused(getDGate(), "there is no gate"))) &&
                 (getBias() || succeeded(verifyUnused(getDBias(), "there is no bias"))));
}

LogicalResult RmsNormGradOp::verify() {
  return getWeight() ? success() : verifyUnused(getDWeight(), "there is no weight");
}

LogicalResult OrderOp::verify() {
  if (!(*this)->getParentOfType<ProgramOp>().getSpecializedAttr())
    return emitOpError("needs a specialised program");
  return success();
}

LogicalResult SumOp::verify() {
  return getTerms().empty() ? emitOpError("needs at least one term") : success();
}

LogicalResult RecallOp::verify() {
  for (Operation *user : getResult().getUsers())
    if (auto top = dyn_cast<TopKOp>(user); top ? top.getForced() != nullptr : !isa<SelectOp>(user))
      return emitOpError("may only be read by a top_k with nothing forced");
  return success();
}

} // namespace sparse_attn::ir

#include "dialect/Tile/KernelRules.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

// Far beyond what fits on a multiprocessor, yet no byte count overflows.
constexpr int64_t longestSide = 1 << 18;
constexpr uint64_t mostSlots = 1024;

LogicalResult verifyShape(Operation *op, Type type, ArrayRef<int64_t> sides, Type element) {
  if (llvm::any_of(sides, [](int64_t side) { return side < 1 || side > longestSide; }))
    return op->emitOpError("has a type whose sides are not from 1 to ")
           << longestSide << ": " << type;
  if (!element.isIntOrFloat())
    return op->emitOpError("has a type whose elements are no integers or floats: ") << type;
  return success();
}

LogicalResult verifyType(Operation *op, Type type) {
  if (isa<BufferType, ChannelType, HandoffType, RegistersType, TensorMapType, MemRefType>(type) &&
      !isa<AllocOp, ViewOp, ChannelOp, HandoffOp, RegistersOp, TailOp, TensorMapOp, TensorOp>(op))
    return op->emitOpError("cannot pass on a value of type ") << type;
  if (auto buffer = dyn_cast<BufferType>(type))
    return verifyShape(op, type, {buffer.getRows(), buffer.getColumns()}, buffer.getElementType());
  if (auto array = dyn_cast<RegistersType>(type))
    return verifyShape(op, type, array.getCount(), array.getElementType());
  if (auto tile = dyn_cast<RankedTensorType>(type))
    return verifyShape(op, type, tile.getShape(), tile.getElementType());
  return success();
}

LogicalResult verifyInKernel(Operation *op) {
  if (!isa_and_present<TileDialect, arith::ArithDialect, math::MathDialect>(op->getDialect()) &&
      !isa<scf::ForOp, scf::WhileOp, scf::IfOp, scf::YieldOp, scf::ConditionOp>(op))
    return op->emitOpError("cannot be in a kernel");
  SmallVector<Type> types(op->getResultTypes());
  for (Region &region : op->getRegions())
    llvm::append_range(types, region.getArgumentTypes());
  for (Type type : types)
    if (failed(verifyType(op, type)))
      return failure();

  auto isChannel = [](Value operand) { return operand && isa<ChannelType>(operand.getType()); };
  if (llvm::any_of(op->getOperands(), isChannel) && !op->getParentOfType<RoleOp>())
    return op->emitOpError("must be in a role to use a channel");
  if (isa<AllocOp, ChannelOp, HandoffOp>(op))
    if (auto slots = op->getAttrOfType<IntegerAttr>("slots");
        slots && slots.getValue().ugt(mostSlots))
      return op->emitOpError("may have at most ") << mostSlots << " slots, but has " << slots;
  if (Attribute unroll = op->getDiscardableAttr(unrollAttrName))
    if (auto count = dyn_cast<IntegerAttr>(unroll);
        !count || !count.getType().isSignlessInteger(64) || count.getInt() < 0)
      return op->emitOpError("needs ") << unrollAttrName << " to be an i64 of at least 0";
  return success();
}

} // namespace

LogicalResult verifyContents(KernelOp kernel) {
  auto visit = [](Operation *op) -> WalkResult { return verifyInKernel(op); };
  return failure(kernel.getRegion().walk<WalkOrder::PreOrder>(visit).wasInterrupted());
}

} // namespace sparse_attn::tile

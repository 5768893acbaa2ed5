#include "compiler/TilePasses.h"

using namespace mlir;

namespace sparse_attn::tile {
#define GEN_PASS_DEF_ASSIGNLAYOUTSPASS
#include "compiler/TilePasses.h.inc"

namespace {

/// Null if `warps` warps cannot hold the tile.
LayoutAttr layoutFor(RankedTensorType tile, int64_t warps) {
  int64_t rows = tile.getDimSize(0);
  if (tile.getRank() == 1) {
    bool fits = llvm::isPowerOf2_64(rows) &&
                (rows <= warpSize || (rows % warps == 0 && rows / warps <= warpSize));
    return fits ? LayoutAttr::get(tile.getContext(), warps, 1) : LayoutAttr();
  }
  if (rows == 1)
    return tile.getDimSize(1) % 8 == 0 ? LayoutAttr::get(tile.getContext(), warps, 1)
                                       : LayoutAttr();
  int64_t rowWarps = rows / warpRows;
  if (rowWarps == 0 || rows % warpRows != 0 || warps % rowWarps != 0)
    return {};
  int64_t columnWarps = warps / rowWarps;
  int64_t columns = tile.getDimSize(1);
  // Warps that share rows take whole slabs each, or halves of the only one.
  int64_t unit = columnWarps > 1 ? 64 * columnWarps : 32 / bytesOf(tile.getElementType());
  if (columnWarps == 2 && columns == 64)
    unit = 64;
  if (columns != 1 && columns != 4 && (columns == 0 || columns % unit != 0))
    return {};
  return LayoutAttr::get(tile.getContext(), rowWarps, columnWarps);
}

LogicalResult assignTile(Value value, Operation *owner) {
  auto tile = dyn_cast<RankedTensorType>(value.getType());
  if (!tile)
    return success();
  if (!isa<TileDialect, scf::SCFDialect>(owner->getDialect()) ||
      isa<LoadOp, SliceOp, StackOp>(owner))
    return owner->emitOpError(
        "cannot give a tile in registers; use tile.map, and tile-schedule first");
  LayoutAttr layout = tile.getRank() == 1 || tile.getRank() == 2
                          ? layoutFor(tile, warpsAround(owner))
                          : LayoutAttr();
  if (!layout)
    return owner->emitOpError("has a tile that ")
           << warpsAround(owner) << " warps cannot hold: " << tile;
  value.setType(tile.cloneWithEncoding(layout));
  return success();
}

/// Only what registers write and a left operand reads may be plain.
bool canBePlain(Value buffer) {
  return llvm::all_of(buffer.getUses(), [](OpOperand &use) {
    if (auto view = dyn_cast<ViewOp>(use.getOwner()))
      return canBePlain(view);
    return isa<PutOp, GetOp>(use.getOwner()) ||
           (isa<MmaOp>(use.getOwner()) && use.getOperandNumber() == 0);
  });
}

BufferLayout layoutFor(AllocOp alloc) {
  auto [rows, columns, element] = shapeOf(alloc);
  if (columns == 1)
    return BufferLayout::Linear;
  bool wastes = columns * bytesOf(element) % slabBytes != 0;
  return wastes && canBePlain(alloc) ? BufferLayout::Plain : BufferLayout::Swizzled;
}

/// What an op needs of its operands' layouts.
LogicalResult checkOperands(Operation *op) {
  auto inRegisters = [](Value value) { return isa<RankedTensorType>(value.getType()); };
  if (auto reduce = dyn_cast<ReduceOp>(op)) {
    if (cast<LayoutAttr>(reduce.getInput().getType().getEncoding()).getColumnWarps() > 1)
      return op->emitOpError("needs each row in one warp");
  } else if (auto mma = dyn_cast<MmaOp>(op)) {
    if (inRegisters(mma.getB()))
      return op->emitOpError("needs b in a buffer");
    if (mma.getTransposedA() && (inRegisters(mma.getA()) || !mma.getAsync()))
      return op->emitOpError("must be async, with a in a buffer, to transpose a");
    if (bytesOf(shapeOf(mma.getA()).element) == 1 && (inRegisters(mma.getA()) || !mma.getAsync()))
      return op->emitOpError("of 8-bit floats must be async, with a in a buffer");
    if (shapeOf(mma.getA()).element.isF32() && inRegisters(mma.getA()) == mma.getTransposed())
      return op->emitOpError(
          "of f32 needs a in a buffer if b is transposed, and else in registers");
  } else if (auto scatter = dyn_cast<ScatterOp>(op)) {
    if (shapeOf(scatter.getValue()).rows != warpRows * warpsAround(op))
      return op->emitOpError("needs each row in one warp");
  } else if (auto presence = dyn_cast<PresenceOp>(op)) {
    if (presence.getList().getType().getDimSize(0) > warpSize)
      return op->emitOpError("needs a list that one warp holds; use tile.publish");
  } else if (auto copy = dyn_cast<CopyOp>(op); copy && !copy.getChannel()) {
    int64_t share = shapeOf(copy.getBuffer()).rows / warpsAround(op);
    if (share * warpsAround(op) != shapeOf(copy.getBuffer()).rows || (share != 4 && share % 8 != 0))
      return op->emitOpError("needs 4 rows for each warp, or a multiple of 8");
  }
  return success();
}

WalkResult assign(Operation *op) {
  if (auto alloc = dyn_cast<AllocOp>(op))
    alloc.setLayout(layoutFor(alloc));
  SmallVector<Value> values(op->getResults());
  for (Region &region : op->getRegions())
    llvm::append_range(values, region.getArguments());
  for (Value value : values)
    if (failed(assignTile(value, op)))
      return WalkResult::interrupt();
  return failed(checkOperands(op)) ? WalkResult::interrupt() : WalkResult::advance();
}

struct AssignLayoutsPass : impl::AssignLayoutsPassBase<AssignLayoutsPass> {
  void runOnOperation() override {
    for (KernelOp kernel : getOperation().getOps<KernelOp>())
      if (kernel.walk<WalkOrder::PreOrder>(assign).wasInterrupted())
        signalPassFailure();
  }
};

} // namespace
} // namespace sparse_attn::tile

#include "dialect/Tile/Ops.h"

#include <mlir/IR/Builders.h>

#define GET_OP_CLASSES
#include "dialect/Tile/Ops.cpp.inc"

using namespace mlir;

namespace sparse_attn::tile {

MatrixShape shapeOf(Value matrix) {
  if (auto buffer = dyn_cast<BufferType>(matrix.getType()))
    return {buffer.getRows(), buffer.getColumns(), buffer.getElementType()};
  auto type = cast<RankedTensorType>(matrix.getType());
  return {type.getDimSize(0), type.getDimSize(1), type.getElementType()};
}

int64_t bytesOf(Type element) { return llvm::divideCeil(element.getIntOrFloatBitWidth(), 8); }

AllocOp allocationOf(Value buffer) {
  if (auto view = buffer.getDefiningOp<ViewOp>())
    buffer = view.getSource();
  return buffer.getDefiningOp<AllocOp>();
}

int64_t warpsAround(Operation *op) {
  if (auto role = op->getParentOfType<RoleOp>())
    return static_cast<int64_t>(role.getWarps());
  return static_cast<int64_t>(op->getParentOfType<KernelOp>().getWarps());
}

int64_t launchRegisters(int64_t warps, int64_t occupancy) {
  constexpr int64_t registerFile = 65536;
  return std::min<int64_t>(registerFile / (warps * warpSize * occupancy) / 8 * 8, 248);
}

int64_t launchRegisters(KernelOp kernel) {
  return launchRegisters(static_cast<int64_t>(kernel.getWarps()),
                         std::clamp<int64_t>(static_cast<int64_t>(kernel.getOccupancy()), 1, 32));
}

int64_t sharedMemoryLimit(StringRef arch) {
  if (arch.starts_with("sm_90") || arch.starts_with("sm_10") || arch.starts_with("sm_11"))
    return int64_t{227} * 1024;
  return int64_t{arch == "sm_80" || arch == "sm_87" ? 163 : 99} * 1024;
}

void KernelOp::build(OpBuilder &builder, OperationState &state, StringRef title, int64_t warps,
                     const Expr &blocks, const Expr &rounds) {
  auto &properties = state.getOrAddProperties<Properties>();
  properties.title = builder.getStringAttr(title);
  properties.warps = builder.getI64IntegerAttr(warps);
  properties.blocks = builder.getStringAttr(blocks.str());
  properties.rounds = builder.getStringAttr(rounds.str());
  state.addRegion()->emplaceBlock();
}

int64_t RoleOp::getFirstWarp() {
  int64_t first = 0;
  for (RoleOp role : (*this)->getBlock()->getOps<RoleOp>()) {
    if (role == *this)
      break;
    first += static_cast<int64_t>(role.getWarps());
  }
  return first;
}

Expr TensorOp::getSize(int64_t axis) {
  return Expr::parse(cast<StringAttr>(getSizes()[axis]).getValue());
}

int64_t AllocOp::getSlotBytes() {
  auto [rows, columns, element] = shapeOf(getResult());
  int64_t rowBytes = columns * bytesOf(element);
  if (getLayout() == BufferLayout::Swizzled)
    rowBytes = llvm::divideCeilSigned(rowBytes, slabBytes) * slabBytes;
  return rows * rowBytes;
}

void MmaOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (isa<BufferType>(getB().getType()))
    effects.emplace_back(MemoryEffects::Read::get());
  if (getAsync())
    effects.emplace_back(MemoryEffects::Write::get());
}

void CallOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (getPure())
    return;
  effects.emplace_back(MemoryEffects::Read::get());
  if (!getReads())
    effects.emplace_back(MemoryEffects::Write::get());
}

} // namespace sparse_attn::tile

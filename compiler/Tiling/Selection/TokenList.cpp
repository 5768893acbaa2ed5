#include "compiler/Tiling/Import.h"
#include "compiler/Tiling/Selection/Selection.h"
#include "dialect/SparseAttn/Shapes.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

/// One warp writes one row.
void listRow(Builder &b, ir::TokenListOp op, const Values &row, Val position, Val lane) {
  auto stride = static_cast<int64_t>(op.getStride());
  auto at = [&](Val index) {
    Values indices = row;
    indices.push_back(index);
    return indices;
  };
  Val pooled = b.read(importTensor(b, op.getCounts()), row, b.i32(0)) * stride;
  Val tailEnd = op.getTail() == ir::TailKind::None ? b.i32(0) : maximum(position + 1, 0);
  Val tailBegin =
      (op.getTail() == ir::TailKind::Own ? maximum(position, 0) : tailEnd) / stride * stride;
  Val count = pooled + (tailEnd - tailBegin);
  if (!op.getTokenCounts().use_empty())
    b.write(count, importTensor(b, op.getTokenCounts()), row, equal(lane, 0));
  if (op.getIndices().use_empty())
    return;

  auto listSlot = [&](Val slot) {
    Val entry = b.read(importTensor(b, op.getList()), at(slot / stride), b.i32(0), slot < pooled);
    Val later = select(slot < count, tailBegin + (minimum(slot, count) - pooled), b.i32(-1));
    b.write(select(slot < pooled, entry * stride + slot % stride, later),
            importTensor(b, op.getIndices()), at(slot));
  };
  b.loop(lane, b.scalar(ir::tensorInfo(op.getIndices()).shape.back()), b.i32(warpSize), listSlot,
         /*unroll=*/4);
}

} // namespace

void buildTokenList(Builder &b, ir::TokenListOp op) {
  constexpr int64_t warps = 4;
  std::vector<Expr> shape = ir::tensorInfo(op.getCounts()).shape;
  Expr rows = 1;
  for (const Expr &size : shape)
    rows = rows * size;
  requireItems(b, rows);
  auto kernel = b.add<KernelOp>("token list", warps, ceilDiv(rows, warps));
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(kernel.getBody());
  Val thread = b.id(Id::Thread);
  Val item = b.id(Id::Block) * warps + thread / warpSize;
  b.when(item < b.scalar(rows), [&] {
    Values row(shape.size());
    Val outer = item;
    for (size_t axis = shape.size() - 1; axis > 0; --axis)
      std::tie(outer, row[axis]) = b.divide(outer, shape[axis]);
    row.front() = outer;
    size_t queryAxis = shape.size() == 1 ? 0 : 1;
    Val position = b(row[queryAxis]) + b.scalar(op.getTokens() - shape[queryAxis]);
    listRow(b, op, row, position, thread % warpSize);
  });
}

} // namespace sparse_attn::tile

#pragma once

#include "codegen/Distribute/Thread.h"

namespace sparse_attn::tile {

/// A place in global memory, which may be touched only if `ok`.
struct Access {
  Val address;
  Val ok;
};

/// Addresses the elements of a box of a tensor. See Tile_BoxOp.
class Box {
public:
  /// A box that holds a single column has only row axes.
  template <typename Op>
  Box(Thread &t, Op op, bool hasColumns = true)
      : Box(t, op.getTensor(), op.getIndices(), op.getBox(), hasColumns) {}
  Box(Thread &t, mlir::Value tensor, mlir::ValueRange indices, llvm::ArrayRef<int64_t> sides,
      bool hasColumns);

  /// The tensor's indices for the first element of a row of the tile.
  Vals indicesOf(Val row) const;
  /// The start of a row, `column` elements into the box. A gather passes the list's entry as `row`.
  Access rowAt(Val row, Val column, bool gathered = false) const;
  /// Steps `offset` elements on from `start`, which is at `column`.
  Access along(Access start, Val column, Val offset) const;
  /// The descriptor for slab-wide boxes of the first `rows` rows.
  Val describe(int64_t rows) const;

  int64_t elementBytes() const { return bytesOf(element()); }
  mlir::Type element() const {
    return mlir::cast<mlir::MemRefType>(tensor.getType()).getElementType();
  }
  bool isVectorised() const { return info().getStrides() == Strides::Vectorised; }
  int64_t rows() const { return llvm::product_of(sides.take_front(rowAxes)); }

  /// One element of a tensor, with every index checked.
  static Access elementAt(Thread &t, mlir::Value tensor, mlir::ValueRange indices);

private:
  TensorOp info() const { return tensor.getDefiningOp<TensorOp>(); }
  Val stride(size_t axis) const;
  Val size(size_t axis) const;

  Thread &t;
  mlir::Value tensor;
  Vals first;
  llvm::ArrayRef<int64_t> sides;
  size_t rowAxes;
};

} // namespace sparse_attn::tile

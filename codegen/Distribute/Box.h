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

  /// The same rows of one of the tensor's fields, from its column 0 on.
  Box field(mlir::Value other) const;

  /// The start of a row, `column` elements into the box. A gather passes the list's entry as `row`.
  Access rowAt(Val row, Val column, bool gathered = false) const;
  /// Steps `offset` elements on from `start`, which is at `column`.
  Access along(Access start, Val column, Val offset) const;
  /// The rows that TMA can move at once: all, unless they lie on several pages.
  int64_t rowsTogether() const;
  /// The descriptor for slab-wide boxes of `rows` rows.
  Val describe(int64_t rows) const;
  /// Its coordinates for such a box from a row of the tile on; the first is the first column.
  Vals coordinatesOf(Val row, int64_t rows) const;

  int64_t elementBytes() const { return bytesOf(element()); }
  mlir::Type element() const {
    return mlir::cast<mlir::MemRefType>(tensor.getType()).getElementType();
  }
  bool isVectorised() const { return info().getStrides() == Strides::Vectorised; }
  int64_t rows() const { return llvm::product_of(sides.take_front(rowAxes)); }

  /// One element of a tensor, with every index checked.
  static Access elementAt(Thread &t, mlir::Value tensor, mlir::ValueRange indices);

  TensorOp info() const { return tensor.getDefiningOp<TensorOp>(); }
  Val firstColumn() const { return first.back(); }
  Val columns() const { return size(rowAxes); }

private:
  /// The tensor's indices for the first element of a row of the tile.
  Vals indicesOf(Val row) const;
  Access at(Vals indices);
  Val stride(size_t axis) const;
  /// The extent of the axis' window, if it has one.
  Val size(size_t axis) const;
  Val inMemory(size_t axis, Val index) const;
  llvm::SmallVector<int64_t> sidesOf(int64_t rows) const;
  bool isDescribed(size_t axis) const;
  /// The axis whose window TMA must respect.
  std::optional<size_t> slidingAxis() const;

  bool isPageAxis(size_t axis) const { return info().getPages() && axis < 2; }
  int64_t pageSize() const { return info().getType().getDimSize(1); }
  /// The page that holds a row, and whether there is one.
  std::pair<Val, Val> pageOf(Val row) const;
  /// Moves `access` on by a row of a paged tensor, or by a slot.
  void enterPage(Access &access, Val row, bool isSlot) const;

  Thread &t;
  mlir::Value tensor;
  Vals first;
  llvm::ArrayRef<int64_t> sides;
  size_t rowAxes;
};

} // namespace sparse_attn::tile

#include "codegen/Distribute/Box.h"

using namespace mlir;

namespace sparse_attn::tile {

Box::Box(Thread &t, Value tensor, ValueRange indices, ArrayRef<int64_t> sides, bool hasColumns)
    : t(t), tensor(tensor), sides(sides), rowAxes(indices.size() - (hasColumns ? 1 : 0)) {
  for (Value index : indices)
    first.push_back(t[index]);
}

Val Box::stride(size_t axis) const {
  if (axis + 1 == first.size() && info().getStrides() != Strides::Strided)
    return t.i64(elementBytes());
  return t.make<StrideOp>(t[tensor], axis);
}

Val Box::size(size_t axis) const { return t.scalar(info().getSize(static_cast<int64_t>(axis))); }

Vals Box::indicesOf(Val row) const {
  Vals indices = first;
  for (size_t axis = rowAxes; axis-- > 0;) {
    if (sides[axis] == 1)
      continue;
    bool isOutermost = llvm::product_of(sides.take_front(axis)) == 1;
    indices[axis] = indices[axis] + (isOutermost ? row : row % sides[axis]);
    row = row / sides[axis];
  }
  return indices;
}

Access Box::rowAt(Val row, Val column, bool gathered) const {
  Vals indices = gathered ? first : indicesOf(row);
  // What all rows share is summed first, so that it is computed once.
  Access access{t.make<AddressOp>(t[tensor]), t.i1(true)};
  for (size_t axis = 0; axis < rowAxes; ++axis)
    if (sides[axis] == 1)
      access.address = access.address + indices[axis].wideUnsigned() * stride(axis);
  if (rowAxes < first.size())
    access.address = access.address + (first.back() + column).wideUnsigned() * stride(rowAxes);
  for (size_t axis = 0; axis < rowAxes; ++axis) {
    if (sides[axis] == 1)
      continue;
    Val index = gathered ? row : indices[axis];
    access.address = access.address + index.wideUnsigned() * stride(axis);
    access.ok = access.ok & within(index, size(axis));
  }
  access.address = t.compute(t.getI64Type(), "opaque", {}, access.address);
  return access;
}

Access Box::along(Access start, Val column, Val offset) const {
  Access access{start.address + offset.wide() * stride(rowAxes), start.ok};
  std::optional<int64_t> from = first.back().constant();
  std::optional<int64_t> extent = size(rowAxes).constant();
  if (!from || !extent || *from + sides.back() > *extent)
    access.ok = access.ok & (first.back() + column + offset < size(rowAxes));
  return access;
}

Val Box::describe(int64_t rows) const {
  SmallVector<int64_t> box(sides);
  box.back() = slabBytes / elementBytes();
  for (size_t axis = rowAxes; axis-- > 0;) {
    box[axis] = std::min(box[axis], rows);
    rows /= box[axis];
  }
  return t.make<TensorMapOp>(t[tensor], box, IntegerAttr());
}

Access Box::elementAt(Thread &t, Value tensor, ValueRange indices) {
  Box box(t, tensor, indices, {}, false);
  Access access{t.make<AddressOp>(t[tensor]), t.i1(true)};
  for (auto [axis, index] : llvm::enumerate(box.first)) {
    access.address = access.address + index.wide() * box.stride(axis);
    access.ok = access.ok & within(index, box.size(axis));
  }
  return access;
}

} // namespace sparse_attn::tile

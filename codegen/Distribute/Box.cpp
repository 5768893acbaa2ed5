#include "codegen/Distribute/Box.h"

#include <numeric>

using namespace mlir;

namespace sparse_attn::tile {

Box::Box(Thread &t, Value tensor, ValueRange indices, ArrayRef<int64_t> sides, bool hasColumns)
    : t(t), tensor(tensor), sides(sides), rowAxes(indices.size() - (hasColumns ? 1 : 0)) {
  for (Value index : indices)
    first.push_back(t[index]);
}

Box Box::field(Value other) const {
  Box result = *this;
  result.tensor = other;
  // A field with fewer axes has the last ones, and is the same for all rows of the tile.
  auto rank = static_cast<size_t>(cast<MemRefType>(other.getType()).getRank());
  result.first.erase(result.first.begin(), result.first.end() - rank);
  result.first.back() = t.i32(0);
  result.sides = sides.take_back(rank);
  result.rowAxes = rank - 1;
  return result;
}

Val Box::stride(size_t axis) const {
  if (info().getAxisInMemory(static_cast<int64_t>(axis)) < 0)
    return t.i64(static_cast<int64_t>(info().getPitch()));
  if (axis + 1 == first.size() && info().getStrides() != Strides::Strided)
    return t.i64(elementBytes());
  return t.make<StrideOp>(t[tensor], axis);
}

Val Box::size(size_t axis) const {
  ValueRange window = info().getWindowOf(static_cast<int64_t>(axis));
  return window.empty() ? t.scalar(info().getSize(static_cast<int64_t>(axis))) : t[window[1]];
}

Val Box::inMemory(size_t axis, Val index) const {
  ValueRange window = info().getWindowOf(static_cast<int64_t>(axis));
  // An index that is out of range may be anything.
  return window.empty() ? index : t(t.createOrFold<arith::AddIOp>(index, t[window[0]]));
}

std::pair<Val, Val> Box::pageOf(Val row) const {
  Access entry = Box(t, info().getPages(), {}, {}, false).at({first[0], row / pageSize()});
  Val page = t.compute(t.getI32Type(), "ld_global", {"4"},
                       {entry.address, entry.ok & within(row, size(1)), t.i32(-1)});
  return {page, within(page, size(0))};
}

void Box::enterPage(Access &access, Val row, bool isSlot) const {
  auto [page, exists] =
      isSlot ? std::pair(row / pageSize(), within(row, t.scalar(info().getSize(0) * pageSize())))
             : pageOf(row);
  access.address = access.address + page.wideUnsigned() * stride(0) +
                   (row % pageSize()).wideUnsigned() * stride(1);
  access.ok = access.ok & exists;
}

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
  if (info().getOffset() != 0)
    access.address = access.address + info().getOffset();
  for (size_t axis = 0; axis < rowAxes; ++axis)
    if (sides[axis] == 1 && !isPageAxis(axis))
      access.address = access.address + inMemory(axis, indices[axis]).wideUnsigned() * stride(axis);
  if (rowAxes < first.size())
    access.address =
        access.address + inMemory(rowAxes, first.back() + column).wideUnsigned() * stride(rowAxes);
  for (size_t axis = 0; axis < rowAxes; ++axis) {
    if (sides[axis] == 1 || isPageAxis(axis))
      continue;
    Val index = gathered ? row : indices[axis];
    access.address = access.address + inMemory(axis, index).wideUnsigned() * stride(axis);
    access.ok = access.ok & within(index, size(axis));
  }
  if (info().getPages())
    enterPage(access, gathered ? row : indices[1], gathered);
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

int64_t Box::rowsTogether() const {
  return info().getPages() ? std::gcd(pageSize(), rows()) : rows();
}

bool Box::isDescribed(size_t axis) const {
  return info().getAxisInMemory(static_cast<int64_t>(axis)) >= 0 || info().getPitch() != 0;
}

std::optional<size_t> Box::slidingAxis() const {
  for (size_t axis = 0; axis < rowAxes; ++axis)
    if (sides[axis] > 1 && !info().getWindowOf(static_cast<int64_t>(axis)).empty())
      return axis;
  return std::nullopt;
}

/// Two coordinates name a row of the sliding axis, so that the window's end is that of the axis.
/// With L rows, a window of 5 from row 20 on has the end 25, and its row 0 is row L - 5 there.
Vals Box::coordinatesOf(Val row) const {
  Vals indices = indicesOf(row);
  Vals coordinates;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    if (isPageAxis(axis) && axis == 0) {
      auto [page, exists] = pageOf(indices[1]);
      Val inPage = indices[1] % pageSize();
      Val end = select(exists, minimum(size(1) - (indices[1] - inPage), pageSize()), t.i32(0));
      coordinates = {select(exists, page, t.i32(0)), end, inPage + (t.i32(pageSize()) - end)};
    } else if (isPageAxis(axis) || !isDescribed(axis)) {
      continue;
    } else if (axis == slidingAxis()) {
      Val all = t.scalar(info().getSize(static_cast<int64_t>(axis)));
      coordinates.append({inMemory(axis, size(axis)), indices[axis] + (all - size(axis))});
    } else {
      coordinates.push_back(inMemory(axis, indices[axis]));
    }
  }
  std::ranges::reverse(coordinates);
  return coordinates;
}

Val Box::describe(int64_t rows) const {
  SmallVector<int64_t> box(sides);
  box.back() = slabBytes / elementBytes();
  for (size_t axis = rowAxes; axis-- > 0;) {
    box[axis] = std::min(box[axis], rows);
    rows /= box[axis];
  }
  SmallVector<int64_t> described;
  IntegerAttr sliding;
  for (size_t axis = 0; axis < box.size(); ++axis) {
    if (axis == slidingAxis()) {
      sliding = t.getI64IntegerAttr(std::ssize(described));
      described.push_back(1);
    }
    if (isDescribed(axis))
      described.push_back(box[axis]);
  }
  return t.make<TensorMapOp>(t[tensor], described, sliding);
}

Access Box::elementAt(Thread &t, Value tensor, ValueRange indices) {
  Box box(t, tensor, indices, {}, false);
  return box.at(box.first);
}

Access Box::at(Vals indices) {
  first = std::move(indices);
  Access access{t.make<AddressOp>(t[tensor]), t.i1(true)};
  if (info().getOffset() != 0)
    access.address = access.address + info().getOffset();
  for (auto [axis, index] : llvm::enumerate(first)) {
    if (isPageAxis(axis))
      continue;
    access.address = access.address + inMemory(axis, index).wide() * stride(axis);
    access.ok = access.ok & within(index, size(axis));
  }
  if (info().getPages())
    enterPage(access, first[1], /*isSlot=*/false);
  return access;
}

} // namespace sparse_attn::tile

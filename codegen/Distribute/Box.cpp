#include "codegen/Distribute/Box.h"

#include "support/SlidingMap.h"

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
  if (info().getAxisInMemory(static_cast<int64_t>(axis)) < 0 && info().getPitch() == 0)
    return false;
  // A sliding map has room for one more axis of rows. The others go into its offset.
  std::optional<size_t> sliding = slidingAxis();
  if (!sliding || axis == rowAxes || sides[axis] > 1)
    return true;
  return axis > sliding && axis + 1 == rowAxes && rows() == sides[*sliding];
}

std::optional<size_t> Box::slidingAxis() const {
  for (size_t axis = 0; axis < rowAxes; ++axis)
    if (sides[axis] > 1 && !info().getWindowOf(static_cast<int64_t>(axis)).empty())
      return axis;
  return std::nullopt;
}

SmallVector<int64_t> Box::sidesOf(int64_t rows) const {
  SmallVector<int64_t> box(sides);
  box.back() = slabBytes / elementBytes();
  for (size_t axis = rowAxes; axis-- > 0;) {
    box[axis] = std::min(box[axis], rows);
    rows /= box[axis];
  }
  return box;
}

/// The sliding axis is only as long as the box. If 3 of its 8 rows are in the window, the box
/// starts at row 5, so that TMA fills the others with zeros; and the offset is 5 rows less.
Vals Box::coordinatesOf(Val row, int64_t rows) const {
  Vals indices = indicesOf(row);
  std::optional<size_t> sliding = slidingAxis();
  Vals coordinates;
  Val offset = t.i64(0);
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    if (axis == sliding) {
      int64_t length = sidesOf(rows)[axis];
      Val start = minimum(indices[axis], size(axis) - length);
      Val skipped = indices[axis] - start;
      if (isPageAxis(axis)) {
        auto [page, exists] = pageOf(indices[axis]);
        start = indices[axis] % pageSize() - skipped;
        skipped = select(exists, skipped, t.i32(length));
        offset = offset + page.wideUnsigned() * stride(0);
      } else {
        start = inMemory(axis, start);
      }
      coordinates.push_back(skipped);
      offset = offset + start.wide() * stride(axis);
    } else if (isDescribed(axis)) {
      coordinates.push_back(inMemory(axis, indices[axis]));
    } else if (sliding && !isPageAxis(axis)) {
      offset = offset + inMemory(axis, indices[axis]).wideUnsigned() * stride(axis);
    }
  }
  std::ranges::reverse(coordinates);
  if (sliding)
    for (int shift : offsetShifts)
      coordinates.push_back((offset >> shift).word() & ((1 << offsetDigitBits) - 1));
  return coordinates;
}

Val Box::describe(int64_t rows) const {
  SmallVector<int64_t> box = sidesOf(rows);
  std::optional<size_t> sliding = slidingAxis();
  for (size_t axis = 0; axis < rowAxes; ++axis)
    if (!isDescribed(axis))
      box[axis] = 0;
  return t.make<TensorMapOp>(t[tensor], box,
                             sliding ? t.getI64IntegerAttr(static_cast<int64_t>(*sliding))
                                     : IntegerAttr());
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

#include "runtime/Layout.h"

#include "runtime/Messages.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

namespace sparse_attn {
namespace {

void checkSizes(std::string_view name, ElementType type, std::span<const int64_t> sizes) {
  int64_t bytes = byteWidth(type);
  for (const int64_t size : sizes) {
    if (size < 0)
      refuse("'{}' has shape {}, but no size may be negative", name, toString(sizes));
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes))
      refuse("'{}' has shape {}, whose size in bytes overflows 64 bits", name, toString(sizes));
  }
}

} // namespace

std::string toString(std::span<const int64_t> sizes) {
  return "[" + listOf(sizes, [](int64_t size) { return std::to_string(size); }) + "]";
}

TensorView contiguousTensor(std::string_view name, ElementType type,
                            std::span<const int64_t> sizes) {
  if (sizes.size() > TensorView::maxRank)
    fail(ErrorKind::Unsupported, "'{}' has rank {}, but the most is {}", name, sizes.size(),
         TensorView::maxRank);
  checkSizes(name, type, sizes);
  TensorView tensor;
  tensor.type = type;
  tensor.rank = static_cast<int>(sizes.size());
  int64_t stride = 1;
  for (size_t axis = sizes.size(); axis-- > 0;) {
    tensor.sizes[axis] = sizes[axis];
    tensor.strides[axis] = stride;
    stride *= std::max<int64_t>(sizes[axis], 1);
  }
  return tensor;
}

bool isEmpty(const TensorView &tensor) {
  return std::ranges::any_of(sizesOf(tensor), [](int64_t size) { return size == 0; });
}

size_t contiguousBytes(const TensorView &tensor) {
  int64_t bytes = byteWidth(tensor.type);
  for (const int64_t size : sizesOf(tensor))
    bytes *= size;
  return static_cast<size_t>(bytes);
}

void checkLayout(std::string_view name, const TensorView &tensor) {
  checkSizes(name, tensor.type, sizesOf(tensor));
  if (isEmpty(tensor))
    return;
  const int width = byteWidth(tensor.type);
  if (reinterpret_cast<uintptr_t>(tensor.data) % width != 0)
    refuse("'{}' is {}, so its address must be a multiple of {}, but it is {}", name,
           nameOf(tensor.type), width, tensor.data);
  int64_t extent = width;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    int64_t reach = 0;
    if (__builtin_mul_overflow((tensor.sizes[axis] - 1) * width, tensor.strides[axis], &reach) ||
        reach == std::numeric_limits<int64_t>::min() ||
        __builtin_add_overflow(extent, std::abs(reach), &extent))
      refuse("'{}' has size {} and stride {} on axis {}, so its offsets overflow 64 bits", name,
             tensor.sizes[axis], tensor.strides[axis], axis);
  }
}

bool mayOverlapItself(const TensorView &tensor) {
  if (isEmpty(tensor))
    return false;
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (int axis = 0; axis < tensor.rank; ++axis)
    if (tensor.sizes[axis] > 1)
      axes.emplace_back(std::abs(tensor.strides[axis]), tensor.sizes[axis]);
  std::ranges::sort(axes);
  int64_t covered = 1;
  for (const auto &[stride, size] : axes) {
    if (stride < covered)
      return true;
    covered += stride * (size - 1);
  }
  return false;
}

Alignment alignmentOf(const TensorView &tensor) {
  if (tensor.rank == 0)
    return Alignment::Contiguous;
  const int last = tensor.rank - 1;
  const bool empty = isEmpty(tensor);
  if (!empty && tensor.sizes[last] > 1 && tensor.strides[last] != 1)
    return Alignment::Strided;

  constexpr int vectorBytes = 16;
  const int64_t elements = vectorBytes / byteWidth(tensor.type);
  if (tensor.sizes[last] % elements != 0)
    return Alignment::Contiguous;
  if (empty)
    return Alignment::Vectorised;
  if (reinterpret_cast<uintptr_t>(tensor.data) % vectorBytes != 0)
    return Alignment::Contiguous;
  for (int axis = 0; axis < last; ++axis)
    if (tensor.sizes[axis] > 1 &&
        (tensor.strides[axis] < 0 || tensor.strides[axis] % elements != 0))
      return Alignment::Contiguous;
  return Alignment::Vectorised;
}

std::string_view alignmentName(Alignment alignment) {
  switch (alignment) {
  case Alignment::Strided:
    return "strided";
  case Alignment::Contiguous:
    return "contiguous";
  case Alignment::Vectorised:
    break;
  }
  return "vectorised";
}

} // namespace sparse_attn

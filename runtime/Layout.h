#pragma once

#include "support/Signature.h"
#include "support/TensorView.h"

#include <span>

// Questions about one tensor's sizes and strides. A `name` is for errors.
namespace sparse_attn {

inline std::span<const int64_t> sizesOf(const TensorView &tensor) {
  return {tensor.sizes.data(), static_cast<size_t>(tensor.rank)};
}

/// "[2, 3]".
std::string toString(std::span<const int64_t> sizes);

/// Row-major, with null data. Refuses a negative size, and overflow.
TensorView contiguousTensor(std::string_view name, ElementType type,
                            std::span<const int64_t> sizes);
bool isEmpty(const TensorView &tensor);
/// The size of a contiguous tensor of this shape.
size_t contiguousBytes(const TensorView &tensor);

/// Refuses a negative size, offsets past 64 bits, and an address that splits an element.
void checkLayout(std::string_view name, const TensorView &tensor);

/// False if each axis steps over all that the axes with smaller strides cover.
bool mayOverlapItself(const TensorView &tensor);

/// The best class that the tensor is in. The address and strides of an empty one do not count.
Alignment alignmentOf(const TensorView &tensor);
/// "strided", "contiguous" or "vectorised".
std::string_view alignmentName(Alignment alignment);

} // namespace sparse_attn

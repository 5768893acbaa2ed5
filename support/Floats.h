#pragma once

#include "support/TensorView.h"

#include <cstddef>
#include <span>

// Elements in host memory, as doubles. Reading is exact, for an i64 up to 2^53. Writing rounds
// once, to nearest even.
namespace sparse_attn {

double fromBF16(uint16_t bits);
double fromF16(uint16_t bits);
uint16_t toBF16(double value);
uint16_t toF16(double value);
double fromE4M3(uint8_t bits);
/// The format has no infinity: all beyond 448 saturates.
uint8_t toE4M3(double value);

/// A bool is 1 if its byte is not 0.
double loadElement(const void *address, ElementType type);
/// An integer saturates, and takes NaN as 0.
void storeElement(void *address, ElementType type, double value);
/// What storing `value` and loading it again gives.
double roundTo(ElementType type, double value);

/// `index` gives the leading axes; the others are 0.
inline std::byte *addressOf(const TensorView &tensor, std::span<const int64_t> index) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis)
    offset += index[axis] * tensor.strides[axis];
  return static_cast<std::byte *>(tensor.data) + offset * byteWidth(tensor.type);
}

inline double loadElement(const TensorView &tensor, std::span<const int64_t> index) {
  return loadElement(addressOf(tensor, index), tensor.type);
}

inline void storeElement(const TensorView &tensor, std::span<const int64_t> index, double value) {
  storeElement(addressOf(tensor, index), tensor.type, value);
}

} // namespace sparse_attn

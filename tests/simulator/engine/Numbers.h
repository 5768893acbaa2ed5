#pragma once

#include "tests/simulator/kernel/Instructions.h"

#include <bit>
#include <cstddef>
#include <cstdint>

namespace sparse_attn::simulator {

/// Fills memory with bytes that read as NaN in every float type, and as a huge index.
inline void poison(std::byte *data, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i)
    data[i] = std::byte(i % 2 ? 0x7f : 0xff);
}

/// Inline, unlike support/Floats.h, since every product widens all its operands. Of two e4m3
/// it gives the low one.
inline float toFloat(Half type, uint16_t bits) {
  if (type == Half::E4M3)
    return (bits & 0x7f) == 0x7f
               ? std::bit_cast<float>(0x7fffffff)
               : 256 * toFloat(Half::F16, (bits & 0x80) << 8 | (bits & 0x7f) << 7);
  if (type == Half::BF16)
    return std::bit_cast<float>(uint32_t(bits) << 16);
  uint32_t sign = uint32_t(bits & 0x8000) << 16;
  uint32_t magnitude = bits & 0x7fff;
  if (magnitude >= 0x7c00)
    return std::bit_cast<float>(sign | 0x7f800000 | magnitude << 13);
  if (magnitude < 0x400)
    return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(float(magnitude) * 0x1p-24F));
  return std::bit_cast<float>(sign | ((magnitude << 13) + (112U << 23)));
}

} // namespace sparse_attn::simulator

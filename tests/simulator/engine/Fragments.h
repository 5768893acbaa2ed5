#pragma once

#include "tests/simulator/engine/Numbers.h"

#include <array>

// A warp's share of a matrix product is d[16 x N] += a[16 x 16] b[16 x N], for mma.sync and wgmma
// alike. Matrices here are row-major floats.
namespace sparse_attn::simulator {

using MatrixA = std::array<float, 256>;

/// Where accumulator register `index` of a lane lies in d.
inline int accumulatorElement(int lane, int index, int n) {
  return (lane / 4 + index / 2 % 2 * 8) * n + index / 4 * 8 + lane % 4 * 2 + index % 2;
}

/// Puts a lane's four registers into a.
inline void unpackA(MatrixA &a, Half type, int lane, const int *registers) {
  for (int index = 0; index < 4; ++index) {
    int element = (lane / 4 + index % 2 * 8) * 16 + index / 2 * 8 + lane % 4 * 2;
    a[element] = toFloat(type, uint16_t(registers[index]));
    a[element + 1] = toFloat(type, uint16_t(registers[index] >> 16));
  }
}

inline void multiplyAdd(float *d, const MatrixA &a, const float *b, int n) {
  for (int row = 0; row < 16; ++row)
    for (int first = 0; first < n; first += 8) {
      std::array<float, 8> sums{};
      for (int k = 0; k < 16; ++k)
        for (int column = 0; column < 8; ++column)
          sums[column] += a[row * 16 + k] * b[k * n + first + column];
      for (int column = 0; column < 8; ++column)
        d[row * n + first + column] += sums[column];
    }
}

} // namespace sparse_attn::simulator

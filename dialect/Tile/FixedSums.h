#pragma once

#include "dialect/Tile/Builder.h"

// The words in which `tile.add` and `tile.scatter` keep sums whose bits no order can change.
//
// A record is a header, whose first word is the `top`: the bits of the largest magnitude among its
// terms. Its sums follow, as i64. For `tile.add` it has one sum, and the last index is that of its
// first word. For `tile.scatter` it is a row; in each run of 16, place `4q + i` has sum `4i + q`,
// so that the lanes of a quad add to one sector.
namespace sparse_attn::tile::fixed {

constexpr int64_t sumWords = 2;
constexpr int64_t addHeaderWords = 2;
constexpr int64_t scatterHeaderWords = 8;

/// No term is more than 2^27 units. So it is rounded less than by an f32 sum that holds the
/// largest, and a sum has room for 2^36 of the largest.
constexpr int64_t termBits = 27;
constexpr int64_t fractionBits = 23;
constexpr int64_t infinityBits = 0x7f800000;

/// The exponent field of the unit, which is a normal number.
inline Val unitExponent(Val top) { return maximum((top >> fractionBits) + (1 - termBits), 1); }

inline Val powerOfTwo(Val field) {
  Builder &b = field.builder();
  return b.make<mlir::arith::BitcastOp>(b.getF32Type(), field << fractionBits);
}

/// NaN if a term is not finite.
inline Val unitOf(Val top) {
  return select(top < infinityBits, powerOfTwo(unitExponent(top)),
                top.builder().f32(std::numeric_limits<double>::quiet_NaN()));
}

inline Val inverseUnitOf(Val top) { return powerOfTwo(top.like(254) - unitExponent(top)); }

} // namespace sparse_attn::tile::fixed

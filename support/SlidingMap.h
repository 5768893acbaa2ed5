#pragma once

#include <array>

// A sliding tensor map lets a kernel choose where TMA's zero fill begins. Its two outermost axes
// are the digits of a byte offset modulo 2^64, which may so be negative. The map itself must start
// in the tensor, since TMA touches that address for rows that are out of range.
namespace sparse_attn {

constexpr int offsetDigitBits = 30;
/// The logarithms of those axes' strides in bytes, from the inner one on.
constexpr std::array offsetShifts{4, 4 + offsetDigitBits};

} // namespace sparse_attn

#pragma once

#include <cstdint>

// The bits of a status word. sparse_attn.h has the same.
namespace sparse_attn::status {

constexpr int32_t cacheFull = 1;
constexpr int32_t badLength = 2;
constexpr int32_t badPage = 4;
constexpr int32_t badIndex = 8;
constexpr int32_t repeatedIndex = 16;
constexpr int32_t badCount = 32;

} // namespace sparse_attn::status

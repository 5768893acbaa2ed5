#include "compiler/Interpreter/Vectors.h"

#include <bit>
#include <cstdint>
#include <cstring>

// Without FMA, so that both versions give the same bits.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define WIDE_WHERE_POSSIBLE __attribute__((target_clones("avx2", "default")))
#else
#define WIDE_WHERE_POSSIBLE
#endif

namespace sparse_attn::interpreter {
namespace {

template <typename T>
T element(const std::byte *from, size_t index) {
  T value;
  std::memcpy(&value, from + index * sizeof value, sizeof value);
  return value;
}

/// Has no branches, so that it vectorises, and no subnormal f32, which a host process may flush.
float halfToFloat(uint32_t bits) {
  uint32_t magnitude = bits & 0x7fff;
  uint32_t rebiased = (magnitude << 13) + (magnitude >= 0x7c00 ? 224U << 23 : 112U << 23);
  auto subnormal = std::bit_cast<uint32_t>(float(int32_t(magnitude)) * 0x1p-24F);
  return std::bit_cast<float>((magnitude < 0x400 ? subnormal : rebiased) | (bits & 0x8000) << 16);
}

WIDE_WHERE_POSSIBLE void widenLoop(const std::byte *__restrict from, ElementType type,
                                   double *__restrict to, size_t size) {
  if (type == ElementType::BF16)
    for (size_t i = 0; i < size; ++i)
      to[i] = std::bit_cast<float>(uint32_t(element<uint16_t>(from, i)) << 16);
  else if (type == ElementType::F16)
    for (size_t i = 0; i < size; ++i)
      to[i] = halfToFloat(element<uint16_t>(from, i));
  else
    for (size_t i = 0; i < size; ++i)
      to[i] = element<float>(from, i);
}

WIDE_WHERE_POSSIBLE double dotLoop(const double *a, const double *b, size_t size) {
  // Separate sums, since the compiler may not reorder a single one.
  using Lanes = double __attribute__((vector_size(32)));
  constexpr size_t lanes = 4;
  constexpr size_t ways = 4;
  Lanes sums[ways] = {};
  size_t i = 0;
  while (i + ways * lanes <= size) {
    for (size_t way = 0; way < ways; ++way, i += lanes) {
      Lanes left, right;
      std::memcpy(&left, a + i, sizeof left);
      std::memcpy(&right, b + i, sizeof right);
      sums[way] += left * right;
    }
  }
  Lanes folded = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  double sum = (folded[0] + folded[1]) + (folded[2] + folded[3]);
  for (; i < size; ++i)
    sum += a[i] * b[i];
  return sum;
}

WIDE_WHERE_POSSIBLE void addScaledLoop(double *__restrict sum, double weight,
                                       const double *__restrict term, size_t size) {
  for (size_t i = 0; i < size; ++i)
    sum[i] += weight * term[i];
}

} // namespace

void widen(const std::byte *from, ElementType type, std::span<double> to) {
  widenLoop(from, type, to.data(), to.size());
}

double dot(const double *a, const double *b, size_t size) { return dotLoop(a, b, size); }

void addScaled(double *sum, double weight, const double *term, size_t size) {
  addScaledLoop(sum, weight, term, size);
}

} // namespace sparse_attn::interpreter

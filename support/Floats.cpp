#include "support/Floats.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace sparse_attn {
namespace {

/// Rounds straight from the double: going through f32 would round twice.
template <int FractionBits>
uint16_t toSixteenBits(double value) {
  constexpr int exponentBits = 15 - FractionBits;
  constexpr int minExponent = 2 - (1 << (exponentBits - 1));
  constexpr uint64_t infinity = ((uint64_t{1} << exponentBits) - 1) << FractionBits;
  constexpr uint64_t leadingOne = uint64_t{1} << 52;

  const auto bits = std::bit_cast<uint64_t>(value);
  const uint64_t sign = bits >> 63 << 15;
  if (std::isnan(value))
    return static_cast<uint16_t>(sign | infinity | (1U << (FractionBits - 1)));

  const int exponent = static_cast<int>(bits >> 52 & 0x7ff) - 1023;
  const int dropped = 52 - FractionBits + std::max(minExponent - exponent, 0);
  if (dropped > 53)
    return static_cast<uint16_t>(sign);
  const uint64_t significand = (bits & (leadingOne - 1)) | leadingOne;
  const uint64_t belowHalf = (uint64_t{1} << (dropped - 1)) - 1;
  const uint64_t rounded = (significand + belowHalf + (significand >> dropped & 1)) >> dropped;
  // The leading one, and any carry out of the fraction, add to the exponent field.
  const auto field = static_cast<uint64_t>(std::max(exponent - minExponent, 0));
  return static_cast<uint16_t>(sign | std::min((field << FractionBits) + rounded, infinity));
}

template <typename T>
T read(const void *address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <typename T>
void write(void *address, T value) {
  std::memcpy(address, &value, sizeof value);
}

template <typename Integer>
Integer toInteger(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(value))
    return 0;
  if (value >= static_cast<double>(Limits::max()))
    return Limits::max();
  return static_cast<Integer>(std::max(std::nearbyint(value), static_cast<double>(Limits::min())));
}

} // namespace

double fromBF16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

double fromF16(uint16_t bits) {
  const uint64_t exponent = bits >> 10 & 0x1f;
  const uint64_t fraction = bits & 0x3ff;
  const uint64_t field = exponent == 0x1f ? 0x7ff : exponent + (1023 - 15);
  const double magnitude = exponent == 0 ? static_cast<double>(fraction) * 0x1p-24
                                         : std::bit_cast<double>(field << 52 | fraction << 42);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

uint16_t toBF16(double value) { return toSixteenBits<7>(value); }
uint16_t toF16(double value) { return toSixteenBits<10>(value); }

double fromE4M3(uint8_t bits) {
  const int exponent = bits >> 3 & 0xf;
  const int fraction = bits & 7;
  if ((bits & 0x7f) == 0x7f)
    return std::numeric_limits<double>::quiet_NaN();
  const double magnitude =
      std::ldexp(exponent == 0 ? fraction : fraction + 8, std::max(exponent, 1) - 10);
  return (bits & 0x80) != 0 ? -magnitude : magnitude;
}

uint8_t toE4M3(double value) {
  if (std::isnan(value))
    return 0x7f;
  const double magnitude = std::min(std::abs(value), 448.0);
  const int exponent = std::ilogb(std::max(magnitude, 0x1p-6));
  // The leading one, and any carry out of the fraction, add to the exponent field.
  const auto rounded = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 3 - exponent)));
  return static_cast<uint8_t>((std::signbit(value) ? 0x80 : 0) | ((exponent + 6) * 8 + rounded));
}

double loadElement(const void *address, ElementType type) {
  switch (type) {
  case ElementType::BF16:
    return fromBF16(read<uint16_t>(address));
  case ElementType::F16:
    return fromF16(read<uint16_t>(address));
  case ElementType::F32:
    return read<float>(address);
  case ElementType::I32:
    return read<int32_t>(address);
  case ElementType::I8:
    return read<int8_t>(address);
  case ElementType::U8:
    return read<uint8_t>(address);
  case ElementType::I64:
    return static_cast<double>(read<int64_t>(address));
  case ElementType::E4M3:
    return fromE4M3(read<uint8_t>(address));
  case ElementType::Bool:
    break;
  }
  return read<uint8_t>(address) != 0 ? 1 : 0;
}

void storeElement(void *address, ElementType type, double value) {
  switch (type) {
  case ElementType::BF16:
    return write(address, toBF16(value));
  case ElementType::F16:
    return write(address, toF16(value));
  case ElementType::F32:
    return write(address, static_cast<float>(value));
  case ElementType::I32:
    return write(address, toInteger<int32_t>(value));
  case ElementType::I8:
    return write(address, toInteger<int8_t>(value));
  case ElementType::U8:
    return write(address, toInteger<uint8_t>(value));
  case ElementType::I64:
    return write(address, toInteger<int64_t>(value));
  case ElementType::E4M3:
    return write(address, toE4M3(value));
  case ElementType::Bool:
    return write<uint8_t>(address, value != 0 ? 1 : 0);
  }
}

double roundTo(ElementType type, double value) {
  uint64_t storage = 0;
  storeElement(&storage, type, value);
  return loadElement(&storage, type);
}

} // namespace sparse_attn

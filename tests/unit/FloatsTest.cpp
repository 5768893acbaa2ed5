#include "support/Floats.h"
#include "tests/unit/Catch.h"

#include <cmath>
#include <limits>

using namespace sparse_attn;

namespace {

/// Counts the finite values that do not round right: themselves, and around each midpoint.
int countMisrounded(double (*from)(uint16_t), uint16_t (*to)(double), uint16_t infinity) {
  int wrong = 0;
  for (uint16_t bits = 0; bits < infinity; ++bits) {
    const uint16_t next = bits + 1;
    const double value = from(bits);
    const double step = next == infinity ? value - from(bits - 1) : from(next) - value;
    const double middle = value + step / 2;
    if (to(value) != bits || to(-value) != (bits | 0x8000) ||
        to(std::nextafter(middle, 0.0)) != bits || to(std::nextafter(middle, 1e300)) != next ||
        to(middle) != (bits % 2 == 0 ? bits : next))
      ++wrong;
  }
  return wrong;
}

} // namespace

TEST_CASE("Every 16-bit float rounds once, to nearest even", "[floats]") {
  CHECK(countMisrounded(fromBF16, toBF16, 0x7f80) == 0);
  CHECK(countMisrounded(fromF16, toF16, 0x7c00) == 0);
}

TEST_CASE("Known values and special values convert", "[floats]") {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  CHECK(fromBF16(0xc020) == -2.5);
  CHECK(fromF16(0x3c00) == 1);
  CHECK(fromF16(0x7bff) == 65504);
  CHECK(fromF16(1) == 0x1p-24);
  for (const ElementType type : {ElementType::BF16, ElementType::F16, ElementType::F32}) {
    CHECK(roundTo(type, -infinity) == -infinity);
    CHECK(roundTo(type, 1e300) == infinity);
    CHECK(roundTo(type, 1e-300) == 0);
    CHECK(std::isnan(roundTo(type, std::nan(""))));
  }
  CHECK(roundTo(ElementType::I32, 1e12) == 2147483647);
  CHECK(roundTo(ElementType::Bool, -3) == 1);
}

TEST_CASE("e4m3 rounds to nearest even, and saturates", "[floats]") {
  for (uint8_t bits = 0; bits < 0x7e; ++bits) {
    const double middle = (fromE4M3(bits) + fromE4M3(bits + 1)) / 2;
    CHECK(toE4M3(-fromE4M3(bits)) == (bits | 0x80));
    CHECK(toE4M3(std::nextafter(middle, 0.0)) == bits);
    CHECK(toE4M3(middle) == bits + bits % 2);
    CHECK(toE4M3(std::nextafter(middle, 1e300)) == bits + 1);
  }
  CHECK(fromE4M3(1) == 0x1p-9);
  CHECK(fromE4M3(0x38) == 1);
  CHECK(roundTo(ElementType::E4M3, 470) == 448);
  CHECK(roundTo(ElementType::E4M3, -std::numeric_limits<double>::infinity()) == -448);
  CHECK(std::isnan(roundTo(ElementType::E4M3, std::nan(""))));
}

TEST_CASE("Elements are addressed by strides", "[floats]") {
  std::array<float, 6> data{};
  const TensorView tensor{&data[2], ElementType::F32, 2, {3, 2}, {-1, 3}};
  storeElement(tensor, {{2, 1}}, 5);
  CHECK(data[3] == 5);
  CHECK(loadElement(tensor, {{2, 1}}) == 5);
}

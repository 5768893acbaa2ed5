#include "compiler/Interpreter/Rounding.h"

#include "support/Floats.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace sparse_attn::interpreter {
namespace {

constexpr float largestE4M3 = 448;

/// Adding a number whose last bit is worth one step of e4m3 rounds to such steps.
float roundToE4M3(float value) {
  float magnitude = std::min(std::abs(value), largestE4M3);
  uint32_t power = std::bit_cast<uint32_t>(std::max(magnitude, 0x1p-6F)) & 0x7f800000;
  float shift = std::bit_cast<float>(power) * 0x1p20F;
  return std::copysign((magnitude + shift) - shift, value);
}

float scaleFor(double largest) { return std::max(float(largest), 1e-4F) / largestE4M3; }

double codeOf(double value, float scale) { return roundToE4M3(float(value) / scale); }

} // namespace

void roundLine(ElementType type, std::span<double> values, std::span<double> slack) {
  for (size_t i = 0; i < values.size(); ++i) {
    double exact = values[i];
    values[i] = roundTo(type, exact);
    if (!slack.empty() && slack[i] != 0)
      slack[i] = std::isfinite(values[i]) ? std::max(roundTo(type, exact + slack[i]) - values[i],
                                                     values[i] - roundTo(type, exact - slack[i]))
                                          : 0;
  }
}

void roundLineToFp8(std::span<double> values, std::span<double> slack) {
  double largest = 0;
  for (double value : values)
    largest = std::max(largest, std::abs(value));
  float scale = scaleFor(largest);

  if (std::ranges::any_of(slack, [](double s) { return s != 0; })) {
    double least = 0;
    double most = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      least = std::max(least, std::abs(values[i]) - slack[i]);
      most = std::max(most, std::abs(values[i]) + slack[i]);
    }
    float small = scaleFor(least);
    float large = scaleFor(most);
    for (size_t i = 0; i < values.size(); ++i) {
      double magnitude = std::abs(values[i]);
      double own = codeOf(magnitude, scale) * scale;
      slack[i] = std::max(codeOf(magnitude + slack[i], small) * large - own,
                          own - codeOf(magnitude - slack[i], large) * small);
    }
  }
  for (double &value : values)
    value = codeOf(value, scale) * scale;
}

} // namespace sparse_attn::interpreter

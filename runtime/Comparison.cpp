#include "runtime/Comparison.h"

#include "runtime/Messages.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace sparse_attn {
namespace {

constexpr double f32Tolerance = 1e-5;

double valueTolerance(ElementType floatType) {
  if (floatType == ElementType::BF16)
    return 5e-3;
  return floatType == ElementType::F16 ? 1e-3 : f32Tolerance;
}

/// Calls `visit` for the pairs that are finite. Describes those of the others that differ.
template <typename Visit>
std::string visitFinite(std::span<const double> actual, std::span<const double> reference,
                        const Visit &visit) {
  int64_t count = 0;
  size_t first = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isfinite(actual[i]) && std::isfinite(reference[i]))
      visit(actual[i], reference[i]);
    else if (actual[i] != reference[i] && !(std::isnan(actual[i]) && std::isnan(reference[i])))
      first = count++ ? first : i;
  }
  if (count == 0)
    return {};
  return message(", but {} of {} elements differ by NaN or infinity (expected {:g}, got {:g})",
                 count, actual.size(), reference[first], actual[first]);
}

Comparison judge(std::string_view measure, double error, double bound,
                 const std::string &mismatches) {
  return {error <= bound && mismatches.empty(),
          message("{} error {:.2e} (limit {:.0e}){}", measure, error, bound, mismatches)};
}

Comparison compareWhole(std::span<const double> actual, std::span<const double> reference,
                        double bound) {
  double errorSquares = 0;
  double squares = 0;
  std::string mismatches = visitFinite(actual, reference, [&](double got, double expected) {
    errorSquares += (got - expected) * (got - expected);
    squares += expected * expected;
  });
  Comparison result =
      judge(squares > 0 ? "relative L2" : "absolute L2",
            std::sqrt(squares > 0 ? errorSquares / squares : errorSquares), bound, mismatches);
  // This tells a wrong result from one whose terms cancel, which leaves only rounding to compare.
  if (!result.passed && mismatches.empty())
    result.text = message("against a root mean square of {:.1e}, {}",
                          std::sqrt(squares / double(actual.size())), result.text);
  return result;
}

} // namespace

Comparison compareValues(std::span<const double> actual, std::span<const double> reference,
                         ElementType floatType) {
  return compareWhole(actual, reference, valueTolerance(floatType));
}

Comparison compareGradients(std::span<const double> actual, std::span<const double> reference,
                            ElementType floatType, double noise) {
  auto isNoise = [&](std::span<const double> values) {
    return std::inner_product(values.begin(), values.end(), values.begin(), 0.0) <
           noise * noise * double(values.size());
  };
  const double bound = 2 * valueTolerance(floatType);
  if (isNoise(reference) && isNoise(actual))
    return compareWhole(actual, std::vector<double>(actual.size()), bound);
  return compareWhole(actual, reference, bound);
}

Comparison compareLogSumExp(std::span<const double> actual, std::span<const double> reference,
                            ElementType floatType) {
  double bound = floatType == ElementType::F32 ? f32Tolerance : 2e-2;
  double worst = 0;
  std::string mismatches = visitFinite(actual, reference, [&](double got, double expected) {
    // The result is an f32, so no bound can be tighter than that type's relative one.
    double magnitude = std::max(1.0, std::abs(expected) * f32Tolerance / bound);
    worst = std::max(worst, std::abs(got - expected) / magnitude);
  });
  return judge("largest", worst, bound, mismatches);
}

Comparison compareIntegers(std::span<const double> actual, std::span<const double> reference) {
  int64_t count = 0;
  size_t first = 0;
  for (size_t i = 0; i < actual.size(); ++i)
    if (actual[i] != reference[i])
      first = count++ ? first : i;
  if (count == 0)
    return {true, "equal"};
  return {false, message("{} of {} elements differ (expected {:.0f}, got {:.0f})", count,
                         actual.size(), reference[first], actual[first])};
}

} // namespace sparse_attn

#pragma once

#include "compiler/Interpreter/Vectors.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace sparse_attn::interpreter {

constexpr double minusInfinity = -std::numeric_limits<double>::infinity();

/// A mean of vectors weighted by the exponentials of their logits, taken one vector at a time.
class Softmax {
public:
  /// The sink adds to the denominator only.
  explicit Softmax(std::span<double> mean, double sink = minusInfinity)
      : sum(mean), largest(sink), total(sink == minusInfinity ? 0 : 1) {
    std::ranges::fill(sum, 0);
  }

  /// Counts `vector` so many times. The logit is not `-inf`.
  void add(double logit, double times, const double *vector) {
    if (logit > largest) {
      double shrink = std::exp(largest - logit);
      total *= shrink;
      for (double &element : sum)
        element *= shrink;
      largest = logit;
    }
    double weight = times * std::exp(logit - largest);
    total += weight;
    addScaled(sum.data(), weight, vector, sum.size());
  }

  /// Leaves the mean, which is 0 if nothing was added, and returns the log-sum-exp.
  double finish() {
    if (total == 0)
      return minusInfinity;
    for (double &element : sum)
      element /= total;
    return largest + std::log(total);
  }

private:
  /// The sum and the total are relative to the largest logit, so that no exponential overflows.
  std::span<double> sum;
  double largest;
  double total;
};

} // namespace sparse_attn::interpreter

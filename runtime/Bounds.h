#pragma once

#include "support/Expr.h"

#include <span>

namespace sparse_attn {

/// The numbers from `least` to `most`. Integers below 2^53 are exact.
struct Bounds {
  double least = 0;
  double most = 0;

  bool isPoint() const { return least == most; }
  bool holds(double value) const { return least <= value && value <= most; }
};

/// An expression under interval arithmetic. Its bounds hold every value that it can take, and
/// shrink to that value as the names' bounds do.
class BoundedExpr {
public:
  /// `names` has all that the expression uses.
  BoundedExpr(const Expr &expr, std::span<const std::string> names);

  /// `box` has the bounds of each name.
  Bounds over(std::span<const Bounds> box) const;
  bool uses(size_t name) const;

private:
  Expr::Kind kind;
  double constant = 0;
  size_t position = 0;
  std::vector<BoundedExpr> operands;
};

} // namespace sparse_attn

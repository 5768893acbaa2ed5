#include "runtime/Bounds.h"

#include "runtime/Messages.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace sparse_attn {
namespace {

using Kind = Expr::Kind;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr Bounds unknown{-infinity, infinity};

/// For a function that is monotonic in each operand.
template <typename Function>
Bounds atCorners(Bounds a, Bounds b, Function function) {
  Bounds result{infinity, -infinity};
  for (const double x : {a.least, a.most}) {
    for (const double y : {b.least, b.most}) {
      const double value = function(x, y);
      if (std::isnan(value))
        return unknown;
      result = {std::min(result.least, value), std::max(result.most, value)};
    }
  }
  return result;
}

Bounds quotient(Bounds a, Bounds b) {
  return b.holds(0) ? unknown : atCorners(a, b, std::divides());
}

Bounds rounded(Bounds a, double (*round)(double)) { return {round(a.least), round(a.most)}; }

Bounds remainder(Bounds a, Bounds b) {
  const Bounds times = rounded(quotient(a, b), std::floor);
  if (times.isPoint() && b.isPoint())
    return {a.least - times.least * b.least, a.most - times.least * b.least};
  return {std::min(b.least + 1, 0.0), std::max(b.most - 1, 0.0)};
}

double ceilLog2(double value) {
  if (value <= 1)
    return 0;
  return std::isfinite(value) ? std::ilogb(value - 1) + 1 : value;
}

/// A function of one operand gets it twice.
Bounds apply(Kind kind, Bounds a, Bounds b) {
  switch (kind) {
  case Kind::Add:
    return atCorners(a, b, std::plus());
  case Kind::Sub:
    return atCorners(a, b, std::minus());
  case Kind::Mul:
    return atCorners(a, b, [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; });
  case Kind::Div:
    return quotient(a, b);
  case Kind::FloorDiv:
    return rounded(quotient(a, b), std::floor);
  case Kind::CeilDiv:
    return rounded(quotient(a, b), std::ceil);
  case Kind::Mod:
    return remainder(a, b);
  case Kind::Min:
    return {std::min(a.least, b.least), std::min(a.most, b.most)};
  case Kind::Max:
    return {std::max(a.least, b.least), std::max(a.most, b.most)};
  case Kind::Less:
    return {double(a.most < b.least), double(a.least < b.most)};
  case Kind::Sqrt:
    return {std::sqrt(std::max(a.least, 0.0)), std::sqrt(std::max(a.most, 0.0))};
  case Kind::Pow2:
    return rounded(a, std::exp2);
  case Kind::CeilLog2:
    return rounded(a, ceilLog2);
  default:
    return unknown;
  }
}

} // namespace

BoundedExpr::BoundedExpr(const Expr &expr, std::span<const std::string> names) : kind(expr.kind()) {
  if (const std::optional<Number> value = expr.constant()) {
    constant = toDouble(*value);
  } else if (const std::optional<std::string> name = expr.asName()) {
    position = std::ranges::find(names, *name) - names.begin();
    if (position == names.size())
      fail(ErrorKind::Internal, "'{}' has no bounds", *name);
  } else {
    for (const Expr &operand : expr.operands())
      operands.emplace_back(operand, names);
  }
}

Bounds BoundedExpr::over(std::span<const Bounds> box) const {
  if (operands.empty())
    return kind == Kind::Name ? box[position] : Bounds{constant, constant};
  const Bounds first = operands.front().over(box);
  return apply(kind, first, operands.size() == 1 ? first : operands.back().over(box));
}

bool BoundedExpr::uses(size_t name) const {
  return kind == Kind::Name
             ? position == name
             : std::ranges::any_of(operands, [&](const auto &part) { return part.uses(name); });
}

} // namespace sparse_attn

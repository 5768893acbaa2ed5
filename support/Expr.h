#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace sparse_attn {

using Number = std::variant<int64_t, double>;
using Bindings = std::map<std::string, Number, std::less<>>;

double toDouble(Number number);
/// The shortest text that reads back exactly. A real has a point or an exponent.
std::string toString(Number number);

/// Arithmetic over a program's dimensions and parameters, which the host evaluates: shapes,
/// defaults, kernel arguments, grids and workspace sizes. An immutable value.
///
///     expr := number | name | -expr | expr (+ | - | * | /) expr | (expr) | function(expr, ...)
///
/// Integers are 64-bit, and overflow is an error. An operation with a real operand is real. `/` of
/// two integers must be exact. Reals are finite. floordiv, ceildiv, mod, pow2 and ceillog2 take
/// only integers. Names that start with `_` belong to the compiler.
class Expr {
public:
  enum class Kind {
    Constant,
    Name,
    Add,
    Sub,
    Mul,
    Div,
    FloorDiv, ///< floordiv(a, b)
    CeilDiv,  ///< ceildiv(a, b)
    Mod,      ///< mod(a, b), with the sign of b
    Min,      ///< min(a, b)
    Max,      ///< max(a, b)
    Less,     ///< less(a, b): 1 or 0
    Sqrt,     ///< sqrt(a): real
    Pow2,     ///< pow2(a): 2 to the integer a
    CeilLog2, ///< ceillog2(a): the least n with pow2(n) >= a
  };

  Expr(int64_t value = 0); // NOLINT(google-explicit-constructor)
  static Expr number(Number value);
  static Expr name(std::string name);
  /// Folds constants (unless that fails), `x + 0`, `x * 1` and division by 1.
  static Expr apply(Kind kind, std::vector<Expr> operands);
  /// Throws Failure. Limits nesting.
  static Expr parse(std::string_view text);

  Kind kind() const;
  const std::vector<Expr> &operands() const;
  std::optional<Number> constant() const;
  std::optional<int64_t> constantInteger() const;
  /// The name, if the expression is nothing else.
  std::optional<std::string> asName() const;
  std::set<std::string> names() const;

  /// Replaces the names that `values` binds, and folds.
  Expr substitute(const Bindings &values) const;
  Expr replace(const std::map<std::string, Expr> &values) const;
  /// Throws Failure, naming the cause: an unbound name, overflow, an inexact or zero division.
  Number evaluate(const Bindings &values) const;
  int64_t evaluateInteger(const Bindings &values) const;

  /// Canonical text, which `parse` reads back exactly.
  std::string str() const;
  bool operator==(const Expr &other) const { return str() == other.str(); }

private:
  struct Node;
  std::shared_ptr<const Node> node;
};

/// For messages: " (H = 6, G = 4)" with the bound names of `expr`, or nothing if it has none.
std::string describeValues(const Expr &expr, const Bindings &values);

inline Expr operator+(const Expr &a, const Expr &b) { return Expr::apply(Expr::Kind::Add, {a, b}); }
inline Expr operator-(const Expr &a, const Expr &b) { return Expr::apply(Expr::Kind::Sub, {a, b}); }
inline Expr operator*(const Expr &a, const Expr &b) { return Expr::apply(Expr::Kind::Mul, {a, b}); }
inline Expr floorDiv(const Expr &a, const Expr &b) {
  return Expr::apply(Expr::Kind::FloorDiv, {a, b});
}
inline Expr ceilDiv(const Expr &a, const Expr &b) {
  return Expr::apply(Expr::Kind::CeilDiv, {a, b});
}
inline Expr min(const Expr &a, const Expr &b) { return Expr::apply(Expr::Kind::Min, {a, b}); }
inline Expr max(const Expr &a, const Expr &b) { return Expr::apply(Expr::Kind::Max, {a, b}); }
inline Expr less(const Expr &a, const Expr &b) { return Expr::apply(Expr::Kind::Less, {a, b}); }

} // namespace sparse_attn

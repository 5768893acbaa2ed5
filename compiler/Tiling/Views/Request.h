#pragma once

#include "compiler/Tiling/Views/Sizes.h"

namespace sparse_attn::tile {

/// What the planning kernel found for one ragged length of each request: `i32`[B, 3], in this
/// order.
enum class Found : uint8_t { Start, Length, IsBad };
mlir::Value foundOf(Builder &b, const RequestSizes &sizes, const ir::Length &length);

/// Marks an i32 that is the same for a whole item: see `earlyAttrName`.
Val early(Val value);

/// An input with all its requests, as a kernel that runs once sees it.
mlir::Value importWhole(Builder &b, mlir::Value input);

/// The last of `count` places whose key is at most `target`, where keys ascend; or 0.
Val searchLast(Val count, Val target, llvm::function_ref<Val(Val)> keyAt);

/// One request on the device. It evaluates expressions at the builder's place and reuses the
/// results, so copy it before going into a branch.
class Request {
public:
  Request(Builder &b, const RequestSizes &sizes, Val number);

  /// Gives a name its value, an i32.
  void define(const Expr &name, Val value) { known[name.str()] = value.wide(); }
  /// `expr` comes from `RequestSizes::ofRequest`. `type` is i32, i64 or f32.
  Val evaluate(const Expr &expr, mlir::Type type);
  /// Whether that takes only a few instructions.
  static bool isCheap(const Expr &expr, const RequestSizes &sizes);

private:
  /// An i64 or an f32.
  Val valueOf(const Expr &expr);
  Val compute(const Expr &expr);
  void read(const ir::Length &length);
  bool isReal(const Expr &expr) const;

  Builder *b;
  const RequestSizes *sizes;
  Val number;
  std::map<std::string, Val> known;
};

} // namespace sparse_attn::tile

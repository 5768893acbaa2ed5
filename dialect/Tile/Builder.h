#pragma once

#include "dialect/Tile/Ops.h"

#include <mlir/IR/Builders.h>

namespace sparse_attn::tile {

class Builder;

/// An SSA value whose operators build, and fold, scalar arithmetic. Integers are signed and must
/// not overflow; `/` and `%` need operands that are not negative. A C++ number on the right takes
/// the type of the left.
class Val : public mlir::Value {
public:
  Val() = default;
  Val(Builder &builder, mlir::Value value) : mlir::Value(value), owner(&builder) {}

  Builder &builder() const { return *owner; }
  std::optional<int64_t> constant() const;
  /// A constant of this value's type.
  Val like(double number) const;
  /// To i64: by sign, or with zeros.
  Val wide() const;
  Val wideUnsigned() const;
  /// To i32, from i1 or i64.
  Val word() const;

private:
  Builder *owner = nullptr;
};

using Vals = llvm::SmallVector<Val>;
using Values = llvm::SmallVector<mlir::Value>;

#define SPARSE_ATTN_VAL_OPERATION(name)                                                            \
  Val name(Val a, Val b);                                                                          \
  template <typename Constant>                                                                     \
    requires std::is_arithmetic_v<Constant>                                                        \
  Val name(Val a, Constant b) {                                                                    \
    return name(a, a.like(static_cast<double>(b)));                                                \
  }
SPARSE_ATTN_VAL_OPERATION(operator+)
SPARSE_ATTN_VAL_OPERATION(operator-)
SPARSE_ATTN_VAL_OPERATION(operator*)
SPARSE_ATTN_VAL_OPERATION(operator/)
SPARSE_ATTN_VAL_OPERATION(operator%)
SPARSE_ATTN_VAL_OPERATION(operator&)
SPARSE_ATTN_VAL_OPERATION(operator|)
SPARSE_ATTN_VAL_OPERATION(operator^)
SPARSE_ATTN_VAL_OPERATION(operator<<)
SPARSE_ATTN_VAL_OPERATION(operator>>)
SPARSE_ATTN_VAL_OPERATION(operator<)
SPARSE_ATTN_VAL_OPERATION(operator<=)
SPARSE_ATTN_VAL_OPERATION(operator>)
SPARSE_ATTN_VAL_OPERATION(operator>=)
// `==` stays the comparison of SSA values.
SPARSE_ATTN_VAL_OPERATION(equal)
SPARSE_ATTN_VAL_OPERATION(differs)
/// 0 <= a < b, in one comparison; b is not negative.
SPARSE_ATTN_VAL_OPERATION(within)
SPARSE_ATTN_VAL_OPERATION(minimum)
SPARSE_ATTN_VAL_OPERATION(maximum)
#undef SPARSE_ATTN_VAL_OPERATION
Val operator~(Val a);
Val select(Val condition, Val a, Val b);
Val fused(Val a, Val b, Val addend);

/// Builds kernels. Functions that take a body call it with the insertion point inside the new op.
class Builder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  template <typename Signature>
  using Body = llvm::function_ref<Signature>;

  Val operator()(mlir::Value value) { return {*this, value}; }
  Vals operator()(mlir::ValueRange values);
  template <typename Op, typename... Arguments>
  Val make(Arguments &&...arguments) {
    return (*this)(Op::create(*this, std::forward<Arguments>(arguments)...)->getResult(0));
  }
  template <typename Op, typename... Arguments>
  Op add(Arguments &&...arguments) {
    return Op::create(*this, std::forward<Arguments>(arguments)...);
  }

  Val i1(bool value);
  Val i32(int64_t value);
  Val i64(int64_t value);
  Val f32(double value);
  /// A constant, or a kernel argument. The type defaults to i32.
  Val scalar(const Expr &value, mlir::Type type = {});
  /// Quotient and remainder of an unsigned i32 up to 2^31, by a multiplier that the host computes.
  /// A divisor below 1 counts as 1.
  std::pair<Val, Val> divide(Val dividend, const Expr &divisor);
  Val id(Id kind) { return make<IdOp>(kind); }
  /// A value that all lanes agree on, in a form that lets ptxas keep it in a uniform register.
  Val uniform(Val value) { return make<ShuffleOp>(value, i32(0)); }

  mlir::Value tensor(llvm::StringRef name, mlir::Type element, llvm::ArrayRef<Expr> sizes,
                     Strides strides, bool cleared = false);
  /// The same memory, with `axes` of `tensor` in that order.
  mlir::Value permuted(mlir::Value tensor, llvm::ArrayRef<int64_t> axes);
  Val read(mlir::Value tensor, mlir::ValueRange indices, Val otherwise, Val condition = {});
  void write(Val value, mlir::Value tensor, mlir::ValueRange indices, Val condition = {});
  /// `count` neighbours on the last axis, in the fewest accesses that the tensor's strides allow.
  /// `count` is a power of two that divides the last index. What is not read is 0.
  Vals readVector(mlir::Value tensor, mlir::ValueRange indices, int64_t count, Val condition = {});
  void writeVector(llvm::ArrayRef<Val> values, mlir::Value tensor, mlir::ValueRange indices,
                   Val condition = {});

  /// `scf.for`. The body takes the counter and the carried values, and gives their next state.
  Vals loop(Val begin, Val end, Val step, mlir::ValueRange initial, Body<Values(Val, Vals)> body,
            int64_t unroll = 1);
  void loop(Val begin, Val end, Val step, Body<void(Val)> body, int64_t unroll = 1);
  /// A loop that the CUDA compiler unrolls, so that the counter may index registers.
  void unrolled(int64_t count, Body<void(Val)> body);
  /// `scf.while`. `test` gives the condition and then the values for `body`, which are also the
  /// results; `body` gives the next arguments of `test`.
  Vals repeat(mlir::ValueRange initial, Body<Values(Vals)> test, Body<Values(Vals)> body);
  void when(Val condition, Body<void()> then, Body<void()> otherwise = {});
  Vals either(Val condition, Body<Values()> then, Body<Values()> otherwise);
  void work(Val count, Body<void(Val)> body);
  void role(llvm::StringRef title, int64_t warps, int64_t registers, bool solo, Body<void()> body);
  void comment(llvm::StringRef text) { add<CommentOp>(text); }

  /// `tile.map`. The body takes the element's index and the inputs' elements.
  Vals map(llvm::ArrayRef<int64_t> shape, mlir::ValueRange inputs, Body<Values(Vals, Vals)> body);
  /// `tile.mask`. The body takes the row and the column.
  Val mask(mlir::Value scores, int64_t run, Body<Val(Val, Val)> keeps);
  Val splat(llvm::ArrayRef<int64_t> shape, double value);
  /// Rounds a tile of f32 to `element`, unless that is f32.
  Val narrow(mlir::Value tile, mlir::Type element);
  Val reduce(Combiner combiner, mlir::Value input, int64_t columns = 1);
  Val mma(mlir::Value a, mlir::Value b, mlir::Value addend, bool transposed, bool async = false);

  mlir::Value alloc(int64_t slots, MatrixShape shape);
  /// `columns` defaults to all from `first` on.
  mlir::Value view(mlir::Value allocation, mlir::Value slot, int64_t first = 0,
                   int64_t columns = 0);
  /// Reads a buffer as a tile.
  Val get(mlir::Value buffer);
};

} // namespace sparse_attn::tile

#pragma once

#include "dialect/SparseAttn/Shapes.h"

#include <array>

// A selection has a kernel for each class of row length.
namespace sparse_attn::ir {

/// The longest row of each class but the last.
constexpr std::array<int64_t, 4> rowLengthClasses{128, 512, 2048, 65536};

/// The number of the class.
inline Expr rowLengthBucket(mlir::Value scores) {
  const Expr entries = tensorInfo(scores).shape.back();
  Expr number = 0;
  for (const int64_t longest : rowLengthClasses)
    number = number + less(longest, entries);
  return number;
}

/// The bucket's value in a specialised program. The last class, which serves any length, if it is
/// unknown.
inline size_t rowLengthClass(SelectOp select) {
  const Expr bucket = rowLengthBucket(select.getScores());
  const Specialization specialization = select->getParentOfType<ProgramOp>().specialization();
  std::optional<int64_t> number = bucket.constantInteger();
  for (const auto &[text, value] : specialization.buckets)
    if (Expr::parse(text).substitute(specialization.symbols) == bucket)
      number = value;
  return std::min<size_t>(number.value_or(rowLengthClasses.size()), rowLengthClasses.size());
}

} // namespace sparse_attn::ir

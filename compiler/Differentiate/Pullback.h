#pragma once

#include "dialect/SparseAttn/Ops.h"

#include "mlir/IR/IRMapping.h"

// Reverse mode for the regions that change a score.
namespace sparse_attn::gradients {

/// The tensors on whose elements the region's result depends smoothly, in the order of their first
/// reads. The region may be empty.
llvm::SmallVector<mlir::Value> tablesOf(mlir::Region &region);

/// Writes the derivative of `region` into the empty `pullback`. It accumulates the gradients of
/// `tables`, by their numbers. `tensors` maps what the region reads to what the pullback does.
///
/// The side that a select, a maximum or a minimum does not take adds nothing, even if its
/// derivative is not finite. A tie goes to the operand that is constant, or else to the second.
void buildPullback(mlir::Region &region, mlir::ValueRange tables, mlir::IRMapping tensors,
                   mlir::Region &pullback);

} // namespace sparse_attn::gradients

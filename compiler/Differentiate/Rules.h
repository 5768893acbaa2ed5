#pragma once

#include "compiler/Differentiate/Backward.h"

// A rule for each op. What a rule makes the forward save depends on the program alone, so that the
// forward of one request also serves each smaller one.
namespace sparse_attn::gradients {

/// The tensors to which a gradient flows from a `float` or `f32` result.
llvm::SmallVector<mlir::Value> gradientSources(mlir::OpResult result);

/// Adds to the gradients of what `op` reads. Those of its results are complete. Throws Failure for
/// an op without a rule.
void derive(mlir::Operation *op, Backward &backward);

} // namespace sparse_attn::gradients

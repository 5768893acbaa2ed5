#pragma once

#include "compiler/Differentiate/Differentiate.h"
#include "dialect/SparseAttn/Ops.h"

namespace sparse_attn::gradients {

/// Whether the value is a `float` or `f32` tensor.
bool isReal(mlir::Value value);

/// The outputs that `names` mean, in the program's order. Throws Failure.
llvm::SmallVector<mlir::Value> findOutputs(ir::ProgramOp program,
                                           const std::vector<std::string> &names);

/// The tensors, and all that a gradient flows to from them.
llvm::DenseSet<mlir::Value> reachedFrom(mlir::ValueRange tensors);

/// Where the gradients of a request come from and go to.
struct Flow {
  /// Throws Failure, with the reason why a gradient does not exist.
  Flow(ir::ProgramOp program, const GradientRequest &request);

  llvm::SmallVector<mlir::Value> inputs, outputs;
  /// The tensors through which a gradient can flow to one of `inputs`.
  llvm::DenseSet<mlir::Value> wanted;
};

} // namespace sparse_attn::gradients

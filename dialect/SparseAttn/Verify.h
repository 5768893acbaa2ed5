#pragma once

#include "dialect/SparseAttn/Ops.h"

// The larger checks that the ops' verifiers share.
namespace sparse_attn::ir {

/// Checks the arguments, results and ops of a region, unless it is empty. `arguments` and `results`
/// are their types; `description` names the region and its arguments for people.
mlir::LogicalResult verifyScalarRegion(mlir::Region &region, llvm::StringRef description,
                                       mlir::TypeRange arguments, mlir::TypeRange results);

/// Checks the tables, the pullback and the region that it derives from.
mlir::LogicalResult verifyPullback(PullbackOp op, mlir::Region &forward);

/// Checks every expression, element type and shape of a program that is otherwise well formed.
mlir::LogicalResult verifyShapes(ProgramOp program);

} // namespace sparse_attn::ir

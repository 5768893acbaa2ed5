#pragma once

#include "dialect/SparseAttn/Ops.h"

namespace sparse_attn::tile {

/// The ops that one kernel computes on its way to a tensor.
struct Chain {
  /// Ends with the op that gives `tensor`, if `computed`; or else only reads it.
  Chain(mlir::Value tensor, bool computed);

  /// A pool or a gate. If it is null, the rows come from `input`.
  mlir::Operation *source = nullptr;
  mlir::Value input;
  /// Norms and rotations, in order.
  llvm::SmallVector<mlir::Operation *> steps;
  mlir::Value result;
};

} // namespace sparse_attn::tile

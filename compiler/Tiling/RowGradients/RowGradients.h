#pragma once

#include "dialect/SparseAttn/Ops.h"
#include "dialect/Tile/Builder.h"

// The kernels of the gradient ops that work a row at a time.
namespace sparse_attn::tile {

/// Adds the kernels of `op` if it is one of these, and says whether it was.
bool buildRowGradient(Builder &b, mlir::Operation *op);

void buildPoolGradient(Builder &b, ir::PoolGradOp op);

} // namespace sparse_attn::tile

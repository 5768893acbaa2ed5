#pragma once

#include "dialect/SparseAttn/Ops.h"

namespace sparse_attn::views {

/// Keys that the program makes from an input, by a pool, norms and rotations. A finished row never
/// changes, so decoding keeps them in a cache.
struct ComputedKeys {
  mlir::Value rows;
  /// Of the cache: "index_k_cache", for rows that are made from `index_k`.
  std::string name;
};

/// Those whose positions count in `tokens`, in the program's order.
llvm::SmallVector<ComputedKeys> computedKeysOf(ir::ProgramOp program, const Expr &tokens);

/// Whether the input serves only to compute keys, so that a step reads just its latest rows.
bool isOnlyRaw(mlir::Value input);

} // namespace sparse_attn::views

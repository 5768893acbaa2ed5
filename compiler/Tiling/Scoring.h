#pragma once

#include "dialect/Tile/Builder.h"

namespace sparse_attn::tile {

/// Whether `op` is a score, a pool over scores or a select.
bool isScoring(mlir::Operation *op);

/// Adds the kernels of such an op, unless a later one takes its result a chunk at a time. The last
/// op of such a chain builds all of it, and the scores between them never exist whole.
void buildScoring(Builder &b, mlir::Operation *last);

} // namespace sparse_attn::tile

#pragma once

#include "compiler/Tiling/Chunk.h"
#include "dialect/SparseAttn/Ops.h"

namespace sparse_attn::tile {

/// Adds the kernel that selects from each row of `scores`, for the queries of `chunk`.
void buildSelection(Builder &b, ir::SelectOp select, Chunk &chunk, const ChunkTensor &scores);

/// Adds the kernel that turns lists of entries into lists of tokens.
void buildTokenList(Builder &b, ir::TokenListOp op);

} // namespace sparse_attn::tile

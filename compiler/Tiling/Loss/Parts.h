#pragma once

#include "compiler/Tiling/Loss/Products.h"

// The kernels of a loss and of a score's gradient. They hand each other rows of slots,
// [B, chunk, X, slots].
namespace sparse_attn::tile {

/// Adds a kernel with a work item for each index of the shape that `items` gives for a chunk.
KernelOp forEachItem(Builder &b, Chunk &chunk, llvm::StringRef title, int64_t warps,
                     const std::function<std::vector<Expr>(const Expr &queries)> &items,
                     Builder::Body<void(Vals)> body);

/// The scores of a list's slots. Those of empty slots are unspecified.
void buildListedScore(Builder &b, const ScoreOperands &operands, const Slots &slots, Chunk &chunk,
                      const ChunkTensor &scores);

/// Writes the loss; or, for its gradient, the `slopes` of a list's range or of all entries.
void buildDivergence(Builder &b, const ir::Divergence &divergence, Chunk &chunk,
                     const ChunkTensor &target, const ChunkTensor &scores,
                     const ChunkTensor &slopes);

/// The queries whose terms a block sums before it adds them to the gradient of the keys.
int64_t spanOf(ScheduleAttr schedule);

/// Writes the gradients of a chunk's queries and weights, and adds to the sums of the others.
/// `upstream` may lack the axis of groups.
void buildScoreGradient(Builder &b, ir::ScoreGradOp op, const ScoreOperands &operands,
                        const Slots &slots, Chunk &chunk, const ChunkTensor &upstream);

} // namespace sparse_attn::tile

#pragma once

#include "compiler/Tiling/Chunk.h"
#include "compiler/Tiling/Rows/Row.h"
#include "dialect/SparseAttn/Ops.h"

// Kernels that work a row at a time. One has a source (a tensor, a pool over keys, or a gate), any
// chain of norms and rotations, and a sink (the result, or its FP8 form). The row stays in
// registers from one to the other.
namespace sparse_attn::tile {

/// Whether a later row-wise op computes `op` as part of its own kernel.
bool fusesIntoUser(mlir::Operation *op);

/// `last` is a PoolOp over keys, RmsNormOp, RopeOp or GateOp that does not fuse into its user.
void buildRows(Builder &b, mlir::Operation *last);

/// Takes the row, its values, and its index within the chunk.
using Sink = llvm::function_ref<void(const Row &, Vals, llvm::ArrayRef<Val>)>;

/// Hands `sink` the rows of a chunk of `tensor`, rounded to its type. If the op that gives `tensor`
/// fuses into its user, they are computed here.
void buildRowsInto(Builder &b, mlir::Value tensor, Chunk &chunk, llvm::StringRef sinkName,
                   Sink sink);

/// The value whose memory holds `tensor`: itself, unless a chain turns it into its result in place.
mlir::Value storageOf(mlir::Value tensor);

struct Quantised {
  /// Shaped like the tensor, and vectorised whenever a row's bytes are a multiple of 16.
  ChunkTensor values;
  /// f32, without the last axis.
  ChunkTensor scales;
};

/// Rounds each row of `tensor` to e4m3, with the scale max(max abs, 1e-4) / 448. `storage` is
/// f8E4M3FN, or a float type that holds the same values exactly. `chunk` covers axis 1. If the op
/// that gives `tensor` fuses into its user, it is computed here. `name` makes the temporaries'
/// names unique.
Quantised buildQuantise(Builder &b, mlir::Value tensor, Chunk &chunk, mlir::Type storage,
                        llvm::StringRef name);

/// A pool over the last axis of scores, on a chunk. `from` is defined only for the tokens of the
/// pools that `bounds` (a SelectOp's region, in pools; null for all) admits. Both tensors may be
/// padded on their last axis.
void buildScorePool(Builder &b, ir::PoolOp pool, Chunk &chunk, const ChunkTensor &from,
                    const ChunkTensor &to, mlir::Region *bounds);

} // namespace sparse_attn::tile

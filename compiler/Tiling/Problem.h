#pragma once

#include "dialect/SparseAttn/Ops.h"
#include "dialect/Tile/Ops.h"

namespace sparse_attn::tile {

/// The sizes of an attend in a specialised program whose iteration is planned.
struct Problem {
  explicit Problem(ir::AttendOp attend);

  ir::AttendOp attend;
  /// One of these is its pattern.
  ir::RangedOp ranged;
  ir::ListedOp listed;

  Expr batch;
  Expr queries;
  Expr keys;
  /// What the queries' positions count in: more than the keys, if those are pooled.
  Expr tokens;
  int64_t heads = 0;
  int64_t depth = 0;
  int64_t values = 0;
  mlir::Type element;
  /// The consecutive heads that read one key head, and those of them that also share their lists.
  int64_t groupHeads = 0;
  int64_t sharingHeads = 0;
  /// Whether the leftover predicate exists, and whether it tells heads apart.
  bool hasLeftover = false;
  bool leftoverUsesHead = false;
};

mlir::Type convertType(mlir::MLIRContext *context, ElementType type);

} // namespace sparse_attn::tile

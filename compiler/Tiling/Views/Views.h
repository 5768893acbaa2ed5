#pragma once

#include "dialect/SparseAttn/Ops.h"
#include "dialect/Tile/Builder.h"

// Kernels for a program with views.
//
// Ops are tiled as if there were none. Then each kernel whose work depends on the batch size is
// rewritten to do, for every request, what it would do for a batch of that request alone:
//
// - Its items are those of all requests, end to end, so a batch costs its tokens.
// - Host expressions that name a length are evaluated on the device, for the item's request.
// - Each tensor with a batch axis becomes a window on the request's part.
//
// Any other kernel runs once, and a tensor without a batch axis is shared by all requests.
namespace sparse_attn::tile {

void buildAppend(Builder &b, ir::AppendOp append);
void buildReport(Builder &b, ir::ReportOp report);
void buildAudit(Builder &b, ir::AuditOp audit);

/// Rewrites the kernels before `program`, and adds those that plan and that pad outputs. Does
/// nothing without views.
mlir::LogicalResult spreadOverRequests(ir::ProgramOp program);

/// Why TMA cannot load tiles of `rows` consecutive rows of this tensor, or of its codes; empty if
/// it can.
std::string storageObstacle(mlir::Value tensor, int64_t rows, bool asCodes = false);
/// What the first of those rows must be a multiple of.
int64_t tileGrain(mlir::Value tensor, int64_t rows);

/// Which of a tile's keys lie on pages that do not exist.
class MissingKeys {
public:
  /// Empty unless `keys` is paged. All lanes of a warp must get here.
  static std::optional<MissingKeys> of(mlir::Value keys, Val first, int64_t count);

  Val any() const;
  Val has(Val column) const;

private:
  int64_t page = 1;
  /// Of the first key in its page.
  Val offset;
  /// A bit for each page from that one on.
  Vals words;
};

} // namespace sparse_attn::tile

#pragma once

#include "dialect/SparseAttn/Losses.h"
#include "dialect/Tile/Builder.h"

namespace sparse_attn::tile {

/// One group of one query.
struct ScoreRow {
  Val batch, query, group;
};

/// The places in a stored row of scores. Over a list they are its slots, and otherwise the entries.
class Slots {
public:
  /// All entries.
  explicit Slots(mlir::Value scores);
  /// Those of a divergence's scores, or of its target.
  Slots(const ir::Divergence &divergence, bool ofTarget);

  bool gathers() const { return listed != nullptr; }
  const Expr &width() const { return most; }
  Val position(Val query) const;

  /// The row's slots lie from the first result to before the second. Unless they are gathered,
  /// neither decreases from one query to the next.
  std::pair<Val, Val> range(const ScoreRow &row) const;
  /// Out of range for an empty slot.
  Val entry(const ScoreRow &row, Val slot) const;
  Val isEntry(Val entry) const;
  /// Whether the pattern holds a slot of the row's range.
  Val holds(const ScoreRow &row, Val slot) const;

private:
  ir::RangedOp ranged;
  ir::ListedOp listed;
  Expr entries, most, firstPosition;
  /// The entries and groups here for one of the pattern's.
  int64_t run = 1;
  int64_t groups = 1;
};

} // namespace sparse_attn::tile

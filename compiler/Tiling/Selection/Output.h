#pragma once

#include "compiler/Tiling/Selection/Search.h"
#include "dialect/SparseAttn/Ops.h"

namespace sparse_attn::tile {

/// The entries in a word of a bitmap.
constexpr int64_t wordBits = 32;

/// The best k of each segment of a row, side by side and in the row's order, with -inf in the slots
/// that are left. The row's best k are among them.
struct Finalists {
  mlir::Value scores;
  mlir::Value indices;
  /// Of the axes before the last.
  Values row;
};

/// Writes one row of those results of a selection that are used.
class Output {
public:
  /// `row` has the indices of the results' leading axes.
  /// The entries are those of the row, or else `finalists`.
  Output(const Team &team, const Search &search, ir::SelectOp op, Values row,
         std::optional<Finalists> finalists = std::nullopt);
  /// Writes the finalists of a segment, which have the `slots` from `first` on.
  Output(const Team &team, const Search &search, const Finalists &finalists, Val first, Val slots);

  bool hasBitmap() const { return static_cast<bool>(bitmap); }
  void write(const Pass &entries, const Cut &cut) const;

private:
  Values at(Val index) const;
  /// The keys, but `noKey` for the ties past the cut, and then the number of ties so far.
  Vals dropLateTies(const Batch &batch, const Cut &cut, Val tiesBefore) const;
  void writeBitmap(const Batch &batch, llvm::ArrayRef<Val> kept, llvm::ArrayRef<Val> indices) const;

  const Team &team;
  Builder &b;
  const Search &search;
  Values row;
  mlir::Value list;
  mlir::Value counts;
  mlir::Value bitmap;
  /// Written beside the list.
  mlir::Value scores;
  Val firstSlot;
  Val endSlot;
  std::optional<Finalists> source;
};

} // namespace sparse_attn::tile

#pragma once

#include "compiler/Tiling/Selection/Search.h"
#include "dialect/SparseAttn/Ops.h"

namespace sparse_attn::tile {

/// Writes one row of those results of a selection that are used.
class Output {
public:
  /// `row` has the indices of the results' leading axes.
  Output(const Team &team, const Search &search, ir::SelectOp op, Values row);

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
};

} // namespace sparse_attn::tile

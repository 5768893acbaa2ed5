#pragma once

#include "compiler/Tiling/Common/Predicate.h"
#include "compiler/Tiling/Common/Problem.h"

// What the lists of key tiles and of query runs share. In both, a warp writes a row, and its lanes
// bound the leftover predicate on 32 tiles at a time. Where the bounds do not decide, the warp
// tries pairs until it has met one that is kept and one that is dropped. So a list holds no empty
// tile, and marks no full one as cut.
namespace sparse_attn::tile {

/// Adds a kernel with a warp for each element of `shape`. The body takes its index and the lane.
KernelOp forEachWarp(Builder &b, llvm::StringRef title, llvm::ArrayRef<Expr> shape,
                     const Expr &rounds, Builder::Body<void(Vals, Val)> body);

/// Bounds, in every lane, on what `evaluate` gives for `count` positions from `first` on, cut off
/// at `last`.
llvm::SmallVector<Interval> boundOver(Val first, int64_t count, Val last, Val lane,
                                      llvm::function_ref<Vals(Val)> evaluate);

/// Bounds on the predicate's values of one side, for each `span` queries or keys.
class Summaries {
public:
  enum class Side : uint8_t { Queries, Keys };

  Summaries(const Problem &problem, const Predicate &predicate, Side side, int64_t span);

  void buildKernel(Builder &b) const;
  llvm::SmallVector<Interval> read(Val batch, Val head, Val tile) const;

private:
  mlir::Value tensor(Builder &b) const;
  Vals evaluate(Val batch, Val head, Val index) const;

  const Problem &problem;
  const Predicate &predicate;
  Side side;
  int64_t span;
  llvm::ArrayRef<mlir::Value> values;
  Expr length;
};

/// Consecutive queries of one head, and consecutive keys.
struct PairTile {
  Val head;
  Val firstPosition;
  Val lastPosition;
  Val firstKey;
};

/// Writes one row of a list: a count, and then an entry for each tile that holds a kept pair.
struct ListWriter {
  const Problem &problem;
  const Predicate &predicate;
  int64_t keys;
  Val batch;
  Val lane;
  /// These take the number of a tile. An entry is even, and gets 1 added if the tile is cut.
  Builder::Body<PairTile(Val)> tileAt;
  Builder::Body<llvm::SmallVector<Interval>(Val)> queryBounds;
  Builder::Body<llvm::SmallVector<Interval>(Val)> keyBounds;
  Builder::Body<Val(Val)> entryOf;
  /// For a bitmap, which intervals cannot bound: each lane tries the pairs of its own tile, whose
  /// keys must be aligned. Otherwise the lanes share the few tiles that intervals leave open.
  bool triesSideBySide = false;

  /// Lists the tiles from `begin` to before `end`. `padding` entries of `nothing` follow, and the
  /// count is at least 1.
  void write(mlir::Value list, mlir::ValueRange row, Val begin, Val end, Val nothing,
             int64_t padding) const;

private:
  std::pair<Val, Val> classify(Val firstTile, Val end) const;
  Values decide(Val firstTile, const PairTile &tile, Val isOpen) const;
  Val cornersDiffer(const PairTile &tile) const;
  std::pair<Val, Val> tryPairs(const PairTile &tile, Val isOpen) const;
  std::pair<Val, Val> tryKeys(const PairTile &tile, Val position) const;
  std::pair<Val, Val> tryKeysAlone(const PairTile &tile, Val position) const;
  Val holdsAt(const PairTile &tile, Val position, Val key) const;
  Vals rangeAt(Val position) const;
};

} // namespace sparse_attn::tile

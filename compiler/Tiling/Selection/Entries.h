#pragma once

#include "compiler/Tiling/Selection/Team.h"

#include <functional>

// Where a search finds its entries: in the row, in a sample of it, or in a short list.
namespace sparse_attn::tile {

/// Between an f32 and its bits.
Val bitsOf(Val real);
Val realOf(Val bits);

/// A key is an i32 that is ordered as its score. Both zeros give 0; NaN and -inf give `noKey`.
constexpr int64_t highestKey = 0x7f800000;
constexpr int64_t noKey = -highestKey;
Val keyOf(Val score);
Val scoreOf(Val key);

/// One thread's share of a run of entries, in the order of `Team::offsetOf`.
struct Batch {
  Vals keys;
  /// Gives the entries' places in the row.
  std::function<Vals()> indices;
  /// False if no lane of the warp has a candidate.
  Val live;
  /// The batches of a pass divide the places from 0 on among themselves, at multiples of 32.
  Val begin;
  Val end;
  /// The keys before any is forced. Only the row has them.
  Vals unforcedKeys;
};

/// Calls `body` on each batch in ascending order, and carries values from one call to the next.
using Pass = std::function<Vals(mlir::ValueRange initial, Builder::Body<Values(Batch, Vals)> body)>;

/// A pass over a batch that stays in registers.
Pass passOver(const Batch &batch);

/// The scores of one row, with -inf for what is no candidate and +inf for what is forced.
class ScoreRow {
public:
  /// From a place in the row to an i1. Empty if the selection has no such pattern.
  using Pattern = std::function<Val(Val)>;
  struct Candidates {
    Val begin;
    Val end;
    Pattern among;
    Pattern forced;
  };
  static constexpr int64_t samplingStep = 16;

  /// `row` has the indices of all axes but the last. A batch has `quads` quads from each thread.
  ScoreRow(const Team &team, mlir::Value tensor, Values row, Candidates candidates, int64_t quads);

  Val length() const { return candidates.end - candidates.begin; }
  /// The first batch from place 0 on.
  Batch front() const { return batchAt(b.i32(0), b.i32(0), b.i32(unbounded)); }
  /// Unless the batches' `begin` and `end` matter, they follow the cache lines.
  Pass all(bool needsBounds = false) const;
  /// One entry in `samplingStep`, evenly spread, with only `keys` and `live`. The row must have at
  /// least 256 entries.
  Pass sample() const;
  /// A pass that gives scores and places, and loads each batch during the one before.
  Val stream(Val initial, Builder::Body<Val(Vals, Vals, Val)> body) const;

  static constexpr int64_t unbounded = std::numeric_limits<int32_t>::max();

private:
  int64_t batchSize() const { return team.threads * quads * quad; }
  Values at(Val index) const;
  /// The last place up to `index` at which a cache line starts. It may be negative.
  Val lineStart(Val index) const { return index - ((index + skew) & (lineEntries - 1)); }
  Val isCandidate(Val index) const { return within(index - candidates.begin, length()); }
  Val isLive(Val first) const;
  Vals indicesAt(Val first) const;
  Values readQuad(Val index) const;
  Vals load(Val first) const;
  Vals applyPatterns(Vals scores, llvm::ArrayRef<Val> indices, bool forces = true) const;
  Batch batchAt(Val first, Val begin, Val end) const;

  static constexpr int64_t lineEntries = 32;

  const Team &team;
  Builder &b;
  mlir::Value tensor;
  Values row;
  Candidates candidates;
  int64_t quads;
  bool hasQuads;
  Val skew;
};

/// Entries of a row in shared memory, in ascending order.
class ShortList {
public:
  /// Allocates room for `quads` quads from each thread.
  ShortList(const Team &team, int64_t quads);

  /// Counts the entries whose score is at least `floor`, and keeps them if all fit.
  Val gather(const ScoreRow &row, Val floor) const;
  Batch read(Val count) const;

  const int64_t capacity;

private:
  Vals readAll(mlir::Value array) const;

  const Team &team;
  int64_t quads;
  mlir::Value scores;
  mlir::Value indices;
};

} // namespace sparse_attn::tile

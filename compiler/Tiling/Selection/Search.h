#pragma once

#include "compiler/Tiling/Selection/Entries.h"

namespace sparse_attn::tile {

/// A prefix of the entries in top-k order: those above `key`, and the first `ties` that equal it.
struct Cut {
  static constexpr int64_t allTies = std::numeric_limits<int32_t>::max();

  static Cut everything(Builder &b) { return {b.i32(noKey + 1), b.i32(allTies)}; }
  /// `search()` if `condition` holds, and else everything.
  static Cut onlyIf(Val condition, Builder::Body<Cut()> search);
  Cut shorter(const Cut &other) const;

  Val key;
  Val ties;
};

/// Finds cuts by radix descent. A round sums the weights of the keys in the current range into a
/// histogram of their next digit, and narrows the range to the bin in which the running sum, from
/// the top, reaches what is wanted.
class Search {
public:
  /// Allocates and clears the histogram. A barrier must follow.
  Search(const Team &team, bool needsMass);

  /// The first `count` entries, and up to `slack` more if that saves a round. With `slack`, ties
  /// may add any number.
  Cut byCount(const Pass &entries, Val count, int64_t slack = 0) const;
  /// The shortest prefix that holds all keys of +inf, and `share` of the softmax over the finite
  /// scores of `row`, which has at most `length`. `entries` are a prefix of `row` themselves; if
  /// they hold too little, the cut is everything.
  Cut byMass(const Pass &entries, const Pass &row, Val length, Val share) const;

  /// The size of `histogram`, but for one more word that is never read.
  const int64_t bins;
  /// Zero between searches, when others may borrow it.
  const mlir::Value histogram;

private:
  /// From a key to an i64. Without one, each key weighs 1, in i32.
  using Weight = llvm::function_ref<Val(Val)>;

  Cut descend(const Pass &entries, Val wanted, Weight weight, int64_t slack) const;
  void accumulate(const Pass &entries, Val top, Val width, Val shift, Weight weight) const;
  /// Reads and clears this thread's bins.
  Vals takeBins(mlir::Value array) const;

  const Team &team;
  Builder &b;
  /// The upper words of the bins' masses. Shared memory has no native 64-bit addition.
  mlir::Value carries;
};

} // namespace sparse_attn::tile

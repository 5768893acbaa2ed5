#pragma once

#include "dialect/Tile/Builder.h"

namespace sparse_attn::tile {

/// Neighbouring entries that a thread moves with one instruction.
constexpr int64_t quad = 4;

/// The threads of a block, which work on one row together. All of them must reach each method that
/// combines their values.
class Team {
public:
  /// Allocates shared memory, so the builder must be at the top level of the kernel.
  Team(Builder &b, int64_t warps);

  struct Sums {
    /// Over the threads before this one.
    Val before;
    Val total;
  };
  /// Of i32 or i64.
  Sums sum(Val value) const;
  /// Of i32.
  Val largest(Val value) const;

  struct Ranks {
    /// For each flag, `first` plus the number of set flags before it. A thread has too few
    /// predicate registers to keep its flags, so it pays to compute them again by another
    /// comparison.
    Vals places(llvm::ArrayRef<Val> flags) const;

    /// The place of each quad's first flag.
    Vals starts;
    /// `first` plus the number of all set flags.
    Val end;
  };
  /// Numbers up to four quads of flags from each thread, in the order of `offsetOf`.
  Ranks rank(llvm::ArrayRef<Val> flags, Val first) const;
  /// Where the threads hold `quads` quads each of a run, the place in it of this thread's `item`.
  /// A warp's items are together, and each of its loads covers 512 bytes.
  Val offsetOf(int64_t item, int64_t quads) const;
  Val offsetOfWarp(int64_t quads) const { return warp * (quads * quad * warpSize); }

  /// The four words that `compute` gives in the one thread that `sends`; undefined if none does.
  /// Also a barrier.
  Vals broadcast(Val sends, Builder::Body<Values()> compute) const;
  void sync() const { b.add<SyncOp>(); }

  // Arrays of words in shared memory.
  mlir::Value allocate(int64_t words) const;
  Vals get(mlir::Value array, Val index, int64_t count = 1) const;
  void put(mlir::ValueRange words, mlir::Value array, Val index, Val condition = {}) const;
  Val add(Val value, mlir::Value array, Val index, Val condition) const;

  Builder &b;
  const int64_t warps;
  const int64_t threads;
  const Val thread;
  const Val lane;
  const Val warp;

private:
  /// The start of the half of `mail` that the last exchange did not use. Taking turns spares a
  /// barrier between one exchange's reads and the next one's writes.
  Val nextMailbox() const;
  /// Lane `w` gets the `value` of the last lane of warp `w`, or `otherwise` if there is none.
  Val exchange(Val value, Val otherwise) const;
  /// From the sums of the warps, each in its last lane.
  Sums sumOverWarps(Val value) const;

  mlir::Value mail;
  mlir::Value turn;
};

Val wrappingAdd(Val a, Val b);
Val wrappingSubtract(Val a, Val b);
/// An i64 from its two words, and the upper one.
inline Val joinWords(Val low, Val high) { return low.wideUnsigned() | (high.wide() << 32); }
inline Val highWord(Val value) { return (value >> 32).word(); }

} // namespace sparse_attn::tile

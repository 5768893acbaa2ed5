#pragma once

#include "compiler/Interpreter/KeySet.h"
#include "compiler/Interpreter/RowProgram.h"
#include "dialect/SparseAttn/Selections.h"

namespace sparse_attn::interpreter {

/// How a selection lies in its slot: for each group, the chosen entries in order, then -1.
struct SelectionLayout {
  SelectionLayout(const ir::Selection &selection, const Environment &environment);

  /// The chosen entries of a group, each as `run` keys.
  KeySet keysOf(std::span<const double> slot, int64_t group, int64_t run) const;

  int64_t batches, queries, groups, entries, stride, tokens;
  /// k, or all entries if those are fewer.
  int64_t capacity;
};

/// The tokens of `tail(size)` for the query at a position.
inline KeySet tailAt(int64_t position, int64_t size, bool own) {
  return position < 0 ? KeySet() : KeySet((position + (own ? 0 : 1)) / size * size, position + 1);
}

} // namespace sparse_attn::interpreter

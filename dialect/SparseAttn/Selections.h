#pragma once

#include "dialect/SparseAttn/Ops.h"

// Views of the patterns that come from scores.
namespace sparse_attn::ir {

/// A `top_k` or a `top_p`.
struct Selection {
  mlir::Operation *op = nullptr;
  mlir::Value scores;
  /// Null if not given.
  mlir::Value among, forced;
  Expr k;
  std::optional<Expr> p;
};

/// Empty if `op` is no selection.
std::optional<Selection> asSelection(mlir::Operation *op);

/// What a `list` takes.
struct ListedSelection {
  Selection selection;
  bool expanded = false;
  /// May be null.
  TailOp tail;

  TailKind tailKind() const;
};

/// Never empty in a program that verifies.
std::optional<ListedSelection> matchList(ListOp list);

/// Whether every pool among the candidates ends before a tail of the pools' size begins. `among`
/// may be null.
bool endsBeforeTail(mlir::Value among, TailOp tail);

/// One set of keys that an attend reads.
struct KeySource {
  mlir::Value key, value;
  /// Null for all keys.
  mlir::Value pattern;
};

/// The first source, and then that of `also`.
llvm::SmallVector<KeySource, 2> sourcesOf(AttentionOp attend);

/// The bucket that says whether masking dense tiles costs less than gathering a source's selected
/// keys. Specialising records its value as `masked_tiles` or `also_masked_tiles`.
Expr maskedTilesBucket(AttentionOp attend, const KeySource &source);

} // namespace sparse_attn::ir

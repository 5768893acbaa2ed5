#pragma once

#include "dialect/SparseAttn/Ops.h"

// What the opaque types leave out. All of this needs a program that verifies.
namespace sparse_attn::ir {

struct TensorInfo {
  /// Empty for the program's float type.
  std::optional<ElementType> type;
  std::vector<Expr> shape;
  Signature::Role role = Signature::Role::Values;
  /// The tokens that one entry stands for: an entry of axis 1 of keys, or of the last axis of
  /// scores.
  Expr stride = 1;
  /// The number of tokens that positions refer to. Set for what is pooled, for computed scores and
  /// lists, and for queries. See `tokensOfKeys` and `layoutOfScores` for any tensor in those roles.
  std::optional<Expr> tokens;
  /// Whether the rows are queries: the tensor comes from an attend, a score or a selection, or is
  /// read as a query, in either case perhaps through row-wise ops.
  bool querySide = false;
};

/// Scores by axis, whichever of [S, P], [B, S, P] and [B, S, X, P] they are. An absent axis is 1.
struct ScoresLayout {
  Expr batch, queries, groups, entries;
  /// `entries` is `floordiv(tokens, stride)`.
  Expr stride, tokens;
};

/// In a specialised program the type is always set and the compiled symbols are substituted, so
/// head counts and head sizes are constants.
TensorInfo tensorInfo(mlir::Value tensor);

/// The element type as a program spells it, also once it is specialised: "float", "f32", ...
llvm::StringRef declaredType(mlir::Value tensor);

ScoresLayout layoutOfScores(mlir::Value scores);

/// The tokens that a tensor of keys stands for: its length, unless it is pooled.
Expr tokensOfKeys(mlir::Value keys);

/// The N of a query's position `t = N - S + i`.
inline Expr tokensOf(AttentionOp attend) { return tokensOfKeys(attend.getKey()); }
inline Expr tokensOf(ScoreOp score) { return tokensOfKeys(score.getKey()); }

/// Whether the op pools the last axis of scores, rather than axis 1 of keys.
inline bool poolsScores(PoolOp pool) { return declaredType(pool.getInput()) == "f32"; }
inline bool poolsScores(PoolGradOp pool) { return declaredType(pool.getInput()) == "f32"; }

/// What a pool of `input` is.
TensorInfo pooledInfo(mlir::Value input, const Expr &stride, const Expr &window, bool split);

/// The operand that a result of a gradient op is shaped like. Null for any other tensor.
mlir::Value primalOf(mlir::Value gradient);

/// Row j of the op's input reads row `max(first + step * j, 0)` of the tables.
struct RopePositions {
  Expr first, step;
};
RopePositions positionsOf(RopeOp rope);

/// The name of an input, or the name that a result is returned under.
std::optional<std::string> externalName(mlir::Value tensor);

/// The given scale, or `1 / sqrt(D)`.
Expr scaleOf(AttentionOp attend);

/// The columns of the value that are used.
Expr valueWidthOf(AttentionOp attend);

/// The bucket that says whether the scale is positive. Empty if there is a score region.
std::optional<Expr> scaleBucket(AttendOp attend);

/// Whether the largest product is also the largest score, so that a kernel may scale after taking
/// the maximum. False before specialisation, and with a score region.
inline bool hasPositiveScale(AttendOp attend) { return attend.getPositiveScale(); }

/// The class of a tensor of a specialised program. Intermediate tensors are contiguous, and
/// vectorised if their last axis allows.
Alignment alignmentOf(mlir::Value tensor);

Signature signatureOf(ProgramOp program);

/// "strided", "contiguous" or "vectorised".
llvm::StringRef alignmentName(Alignment alignment);
std::optional<Alignment> parseAlignmentName(llvm::StringRef name);

} // namespace sparse_attn::ir

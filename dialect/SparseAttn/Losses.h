#pragma once

#include "dialect/SparseAttn/Ops.h"

namespace sparse_attn::ir {

/// A `kl_divergence` or its gradient.
struct Divergence {
  /// Empty if `op` is neither.
  static std::optional<Divergence> of(mlir::Operation *op);

  /// The target's entries that one entry of the scores covers, and likewise its groups.
  Expr run() const;
  Expr groupsPerRow() const;

  mlir::Operation *op = nullptr;
  mlir::Value target, scores;
  /// Null for all entries.
  mlir::Value pattern;
  /// Null in the forward op.
  mlir::Value upstream;
  bool poolMax = false;
  std::optional<Expr> slots;
};

/// Whether the op computes what it needs of the scores that it takes, rather than reading them.
inline bool recomputesScores(mlir::OpOperand &use) {
  const unsigned scores = llvm::isa<KlDivergenceOp, KlDivergenceGradOp>(use.getOwner()) ? 2
                          : llvm::isa<ScoreGradOp>(use.getOwner())                      ? 1
                                                                                        : 0;
  return use.getOperandNumber() < scores;
}

} // namespace sparse_attn::ir

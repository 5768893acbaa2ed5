#pragma once

#include "dialect/SparseAttn/Ops.h"

// What the opaque types leave out. All of this needs a program that verifies.
namespace sparse_attn::ir {

struct TensorInfo {
  /// Empty for the program's float type.
  std::optional<ElementType> type;
  std::vector<Expr> shape;
};

/// In a specialised program the type is always set and the compiled symbols are substituted, so
/// head counts and head sizes are constants.
TensorInfo tensorInfo(mlir::Value tensor);

/// The name of an input, or the name that a result is returned under.
std::optional<std::string> externalName(mlir::Value tensor);

/// The given scale, or `1 / sqrt(D)`.
Expr scaleOf(AttendOp attend);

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

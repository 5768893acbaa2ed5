#pragma once

#include "dialect/SparseAttn/Shapes.h"

// What the ops of ViewOps.td say of a program as a whole.
namespace sparse_attn::ir {

/// In regions that `sparse-attn-lower-views` has rewritten: the request's number.
constexpr std::string_view requestName = "_request";

/// A dimension that differs among the requests. One of the two ops is set.
struct Length {
  std::string name;
  RaggedOp ragged;
  LengthsOp padded;

  bool isLeftPadded() const { return padded && LengthsOp(padded).getLeft(); }
};

/// The requests of a program with views.
struct Requests {
  /// The dimension that counts them. Empty if the verifier is about to refuse the program.
  std::string batch;
  llvm::SmallVector<Length, 2> lengths;

  /// Null unless `size` is the bare name of a length.
  const Length *find(const Expr &size) const;
  bool isBatch(const Expr &size) const { return size.asName() == batch; }
  bool namesLength(const Expr &expr) const;
  /// Whether it names a length or the batch.
  bool varies(const Expr &expr) const { return namesLength(expr) || expr.names().contains(batch); }
  /// The length along which an output of this shape is stored as a view would read it, or null.
  const Length *along(llvm::ArrayRef<Expr> shape) const;
};

/// Of the program that is or holds `op`. Empty if it has no view and no length.
std::optional<Requests> requestsOf(mlir::Operation *op);

/// The view that gives `tensor`, perhaps through an `append`; or null.
ViewOp viewOf(mlir::Value tensor);

/// The shape that the caller sees of an input or output.
std::vector<Expr> storedShape(mlir::Value tensor);

/// How many rows all requests have together, at most, of a tensor [B, length, ...].
Expr rowsOfAllRequests(mlir::Operation *op, llvm::ArrayRef<Expr> shape);

/// The rows in a page of a view with `pages`, given the shape of its input.
Expr pageSizeOf(ViewOp view, llvm::ArrayRef<Expr> stored);
/// The same, in a specialised program.
int64_t pageSizeOf(ViewOp view);

/// What a view gives, given what its input holds.
TensorInfo viewedInfo(ViewOp view, TensorInfo stored);

/// The rows that an `append` writes for one request: `count` from `first` on, as far as the view
/// has them. Row `first + i` is row `source + i` of the operand.
struct AppendedRows {
  Expr first, count, source;
};
AppendedRows rowsOf(AppendOp append);

/// The program's `report`, or null.
ReportOp reportOf(mlir::Operation *op);

/// Each list that an attention op reads, with the number of keys that it may name.
llvm::SmallVector<std::pair<IndicesOp, Expr>> listsOf(ProgramOp program);

/// `expr` for the call as a whole, even in a kernel that runs for each request: the batch is the
/// real one, and each length the longest. Without views it is `expr`.
Expr onHost(mlir::Operation *op, const Expr &expr);
/// The name that `onHost` puts in place of another.
inline std::string hostName(const std::string &name) { return "_all_" + name; }

} // namespace sparse_attn::ir

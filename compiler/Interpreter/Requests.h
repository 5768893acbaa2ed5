#pragma once

#include "compiler/Interpreter/Environment.h"
#include "compiler/Interpreter/Storage.h"

// A program with views runs on one request at a time, as on a batch of one.
namespace sparse_attn::interpreter {

/// A problem of a program with views.
class Requests {
public:
  /// Empty if the program has none.
  static std::optional<Requests> of(const std::shared_ptr<Session> &session,
                                    const HostProblem &problem);

  int64_t count() const { return integer(Expr::name(declared.batch)); }
  /// For the whole call.
  int64_t integer(const Expr &expr) const { return expr.evaluateInteger(problem.symbols); }
  const Extent &extentOf(const ir::Length &length, int64_t request) const;
  Storage storageOf(ir::ViewOp view, int64_t request) const;
  /// Where the request's part of an input or output with a batch axis starts, as it is stored.
  std::vector<int64_t> cornerOf(mlir::Value tensor, int64_t request) const;
  /// That part, as the ops see it. `symbols` are the request's.
  TensorView partOf(mlir::Value tensor, const TensorView &whole, int64_t request,
                    const Bindings &symbols) const;

  std::shared_ptr<Session> session;
  HostProblem problem;
  ir::Requests declared;
  /// For each length and request.
  std::vector<std::vector<Extent>> extents;
};

/// What one request's ops read.
class Request {
public:
  Request(const Requests &all, int64_t number);

  /// `tensor` is an input, or comes from a view.
  const Tensor &tensor(mlir::Value tensor, ElementType floatType);
  /// Null unless `keys` has `indexer_fp8`: its codes times their scales, not rounded.
  const Tensor *codes(mlir::Value keys);
  /// Empty unless `keys` is paged: for each key, whether its page does not exist.
  std::vector<bool> missingKeys(mlir::Value keys) const;

  const Requests &all;
  const int64_t number;
  /// The batch size is 1, and each length is the request's own.
  Bindings symbols;

private:
  std::shared_ptr<const Tensor> decode(ir::ViewOp view, std::optional<ElementType> rounding) const;

  llvm::DenseMap<mlir::Value, std::shared_ptr<const Tensor>> tensors, exact;
};

/// Calls `visit` for each request, or once for a program without views.
void forEachRequest(const ParsedProgram &program, const HostProblem &problem,
                    llvm::function_ref<void(Environment &)> visit);

} // namespace sparse_attn::interpreter

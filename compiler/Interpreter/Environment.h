#pragma once

#include "compiler/Context.h"
#include "compiler/Interpreter/Tensor.h"

namespace sparse_attn::interpreter {

/// A program together with one problem. It serves while steps are made, on one thread; what it
/// hands out lives as long as it does, and any thread may read that.
class Environment {
public:
  Environment(const ParsedProgram &parsed, const HostProblem &problem);

  ir::ProgramOp program() { return session.program(); }
  int64_t integer(const Expr &expr) const { return expr.evaluateInteger(symbols); }
  double real(const Expr &expr) const { return toDouble(expr.evaluate(symbols)); }
  std::vector<int64_t> shapeOf(mlir::Value tensor) const;

  /// A tensor of which any element may be read. A result of an op is computed now, all of it.
  const Tensor &whole(mlir::Value tensor);

private:
  Session session;
  Bindings symbols;
  llvm::DenseMap<mlir::Value, std::unique_ptr<Tensor>> tensors;
};

/// Refuses an op that only passes make, or that the interpreter has yet to learn.
[[noreturn]] void cannotInterpret(mlir::Operation *op);

} // namespace sparse_attn::interpreter

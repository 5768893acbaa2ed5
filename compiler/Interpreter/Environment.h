#pragma once

#include "compiler/Context.h"
#include "compiler/Interpreter/Tensor.h"

#include <mutex>
#include <set>

namespace sparse_attn::interpreter {

class Request;
class Requests;

/// The results that a check is about, and what the selections find.
struct Audit {
  std::span<const TensorView> results;
  /// Guards what follows.
  std::mutex mutex;
  /// For each output.
  std::vector<Reference::ListFindings> lists;
  std::set<Row> openRows;
};

/// A program together with one problem. It serves while steps are made, on one thread; what it
/// hands out lives as long as it does, and any thread may read that.
class Environment {
public:
  /// With views it only gives shapes: those of one request, as long as may be.
  Environment(std::shared_ptr<Session> parsed, const HostProblem &problem, Audit *audit = nullptr);
  explicit Environment(Request &request, Audit *audit = nullptr);

  ir::ProgramOp program() { return session->program(); }
  /// Null without views.
  Request *request() const { return currentRequest; }
  int64_t integer(const Expr &expr) const { return expr.evaluateInteger(symbols); }
  double real(const Expr &expr) const { return toDouble(expr.evaluate(symbols)); }
  std::vector<int64_t> shapeOf(mlir::Value tensor) const;
  RowLayout layoutOf(mlir::Value tensor) const;
  ElementType floatType() const { return programFloat; }

  /// Null outside a check.
  Audit *audit() const { return currentAudit; }
  /// See Rounding.h.
  bool hasSlack(mlir::Value tensor) const { return withSlack.contains(tensor); }

  /// A tensor of which any element may be read. A row of an op's result is computed when it is
  /// first read, and kept.
  const Tensor &whole(mlir::Value tensor);
  /// The same, for a tensor that every query runs through: all its rows are computed now, on all
  /// cores.
  const Tensor &complete(mlir::Value tensor);
  /// Null unless it `hasSlack`.
  const Tensor *wholeSlack(mlir::Value tensor);

  /// What all steps for the results of `op` have in common: a `T(op, *this)`.
  template <typename T, typename Op>
  const T &shared(Op op) {
    if (!states.contains(op)) {
      // This may add others.
      auto made = std::make_shared<const T>(op, *this);
      states[op] = std::move(made);
    }
    return *static_cast<const T *>(states[op].get());
  }

private:
  class Computed;

  Computed &computed(mlir::Value result);

  std::shared_ptr<Session> session;
  Request *currentRequest = nullptr;
  Bindings symbols;
  ElementType programFloat = ElementType::F32;
  Audit *currentAudit;
  llvm::DenseSet<mlir::Value> withSlack;
  std::vector<Tensor> inputs;
  llvm::DenseMap<mlir::Value, std::shared_ptr<Computed>> results;
  llvm::DenseMap<mlir::Operation *, std::shared_ptr<const void>> states;
};

/// Whether it is an input or a view, which is read and not computed.
bool isStored(mlir::Value tensor);

/// Refuses an op that only passes make, or that the interpreter has yet to learn.
[[noreturn]] void cannotInterpret(mlir::Operation *op);

} // namespace sparse_attn::interpreter

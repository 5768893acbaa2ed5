#pragma once

#include "compiler/Interpreter/Environment.h"

namespace sparse_attn::interpreter {

/// The place of a tensor or a selection in RowValues.
using Slot = size_t;
/// The place of its slack, which is empty unless Environment::hasSlack.
inline Slot slackOf(Slot slot) { return slot + 1; }
/// Fills the slots of one op's results. Many threads call it at once.
using Step = std::function<void(Row, RowValues &)>;

/// The steps that compute some tensors a row at a time. Whatever an op reads by its own row
/// alone comes from an earlier step, and so takes one row of memory; for all else it asks
/// Environment::whole.
class RowProgram {
public:
  explicit RowProgram(Environment &environment) : problem(environment) {}

  Environment &environment() { return problem; }
  /// Adds the steps that compute `tensor`, unless they are there.
  Slot slotOf(mlir::Value tensor);
  int64_t widthOf(Slot slot) const { return widths[slot]; }
  /// The type that a `float` result rounds to before other ops read it. Empty if none does.
  std::optional<ElementType> roundingOf(mlir::Value result) const;

  /// Receives a row's number, the row and its results, on any thread.
  using Consumer = std::function<void(int64_t, Row, const RowValues &)>;
  void runOne(Row row, RowValues &values) const;
  void run(std::span<const Row> rows, const Consumer &consume) const;
  void runAll(int64_t batches, int64_t queries, const Consumer &consume) const;

private:
  void addSlot(mlir::Value tensor);
  Step makeStep(mlir::Value tensor);
  void runEach(int64_t count, const std::function<Row(int64_t)> &rowAt,
               const Consumer &consume) const;

  Environment &problem;
  llvm::DenseMap<mlir::Value, Slot> slots;
  std::vector<int64_t> widths;
  std::vector<Step> steps;
};

template <typename Callable, typename Op>
Step shareAsStep(const Op &op, RowProgram &rows) {
  return [callable = std::make_shared<const Callable>(op, rows)](Row row, RowValues &values) {
    (*callable)(row, values);
  };
}

// One for each op that gives tensors or a selection, in a file of its own.
Step makeAttend(ir::AttendOp op, RowProgram &rows);
Step makeGate(ir::GateOp op, RowProgram &rows);
Step makeList(ir::ListOp op, RowProgram &rows);
Step makeMerge(ir::MergeOp op, RowProgram &rows);
Step makePool(ir::PoolOp op, RowProgram &rows);
Step makeRmsNorm(ir::RmsNormOp op, RowProgram &rows);
Step makeRope(ir::RopeOp op, RowProgram &rows);
Step makeScore(ir::ScoreOp op, RowProgram &rows);
Step makeSelect(mlir::Operation *op, RowProgram &rows);

} // namespace sparse_attn::interpreter

#pragma once

#include "compiler/Interpreter/Environment.h"

namespace sparse_attn::interpreter {

/// One query's elements of each tensor, contiguous.
using RowValues = std::vector<std::vector<double>>;
/// A tensor's place in RowValues.
using Slot = size_t;
/// Fills the slots of one op's results. Many threads call it at once.
using Step = std::function<void(Row, RowValues &)>;

/// The steps that compute some tensors a query at a time. Whatever an op reads by its own query
/// alone comes from an earlier step, and so takes one row of memory; for all else it asks
/// Environment::whole.
class RowProgram {
public:
  explicit RowProgram(Environment &environment) : problem(environment) {}

  Environment &environment() { return problem; }
  /// Adds the steps that compute `tensor`, unless they are there.
  Slot slotOf(mlir::Value tensor);
  int64_t widthOf(Slot slot) const { return widths[slot]; }

  /// Receives a row's number, the row and its results, on any thread.
  using Consumer = std::function<void(int64_t, Row, const RowValues &)>;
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

// One for each op that gives tensors, in a file of its own.
Step makeAttend(ir::AttendOp op, RowProgram &rows);
Step makeMerge(ir::MergeOp op, RowProgram &rows);

} // namespace sparse_attn::interpreter

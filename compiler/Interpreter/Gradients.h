#pragma once

#include "compiler/Interpreter/RowProgram.h"

// The results of a gradient op have different rows, so each has a step of its own.
namespace sparse_attn::interpreter {

Step makeGradient(mlir::OpResult result, RowProgram &rows);
Step makeAttendGradient(ir::AttendGradOp op, mlir::OpResult result, RowProgram &rows);
Step makePoolGradient(ir::PoolGradOp op, mlir::OpResult result, RowProgram &rows);

/// Whether each element of the result sums over all rows of other tensors.
bool isTotal(mlir::Value result);

/// Adds to the element at `place` of a contiguous tensor.
struct Addend {
  int64_t place;
  double value;
};
/// Appends what one row adds to a total. Many threads call it at once.
using Addends = std::function<void(Row, std::vector<Addend> &)>;

/// The step of a result that sums over the rows of `over`. It computes all of the result when it
/// first runs, on all cores, and adds in the order of the rows.
Step makeTotal(mlir::Value result, RowProgram &rows, const RowLayout &over, Addends addends);

} // namespace sparse_attn::interpreter

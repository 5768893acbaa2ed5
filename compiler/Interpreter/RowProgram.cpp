#include "compiler/Interpreter/RowProgram.h"

#include "support/Parallel.h"

#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

namespace sparse_attn::interpreter {
namespace {

Step makeLoad(mlir::Value input, RowProgram &rows) {
  return [&tensor = rows.environment().whole(input), shape = rows.environment().shapeOf(input),
          slot = rows.slotOf(input)](Row row, RowValues &values) {
    forEachLine(shape, row.batch, row.query, [&](Index index, int64_t position) {
      tensor.readLine(index, std::span(values[slot]).subspan(position, shape.back()));
    });
  };
}

} // namespace

Slot RowProgram::slotOf(mlir::Value tensor) {
  if (!slots.contains(tensor)) {
    if (mlir::Operation *op = tensor.getDefiningOp())
      for (mlir::Value result : op->getResults())
        addSlot(result);
    else
      addSlot(tensor);
    // Making a step adds those of its operands, which so come first.
    Step step = makeStep(tensor);
    steps.push_back(std::move(step));
  }
  return slots.at(tensor);
}

void RowProgram::addSlot(mlir::Value tensor) {
  std::vector<int64_t> shape = problem.shapeOf(tensor);
  slots[tensor] = widths.size();
  widths.push_back(std::accumulate(shape.begin() + 2, shape.end(), int64_t{1}, std::multiplies()));
}

Step RowProgram::makeStep(mlir::Value tensor) {
  if (!tensor.getDefiningOp())
    return makeLoad(tensor, *this);
  return llvm::TypeSwitch<mlir::Operation *, Step>(tensor.getDefiningOp())
      .Case([&](ir::AttendOp op) { return makeAttend(op, *this); })
      .Case([&](ir::MergeOp op) { return makeMerge(op, *this); })
      .Default([](mlir::Operation *op) -> Step { cannotInterpret(op); });
}

void RowProgram::run(std::span<const Row> rows, const Consumer &consume) const {
  runEach(std::ssize(rows), [&](int64_t number) { return rows[number]; }, consume);
}

void RowProgram::runAll(int64_t batches, int64_t queries, const Consumer &consume) const {
  auto rowAt = [&](int64_t number) { return Row{number / queries, number % queries}; };
  runEach(batches * queries, rowAt, consume);
}

void RowProgram::runEach(int64_t count, const std::function<Row(int64_t)> &rowAt,
                         const Consumer &consume) const {
  onAllCores(count, [&](WorkQueue &queue) {
    RowValues values;
    while (std::optional<int64_t> number = queue.next()) {
      while (values.size() < widths.size())
        values.emplace_back(widths[values.size()]);
      Row row = rowAt(*number);
      for (const Step &step : steps)
        step(row, values);
      consume(*number, row, values);
    }
  });
}

} // namespace sparse_attn::interpreter

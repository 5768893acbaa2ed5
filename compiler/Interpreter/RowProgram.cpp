#include "compiler/Interpreter/RowProgram.h"

#include "compiler/Interpreter/Gradients.h"
#include "compiler/Interpreter/Losses.h"
#include "compiler/Interpreter/Select.h"
#include "compiler/Interpreter/Vectors.h"
#include "support/Parallel.h"

#include "llvm/ADT/TypeSwitch.h"

namespace sparse_attn::interpreter {
namespace {

Step makeLoad(mlir::Value input, RowProgram &rows) {
  return [&tensor = rows.environment().whole(input), layout = rows.environment().layoutOf(input),
          slot = rows.slotOf(input)](Row row, RowValues &values) {
    layout.forEachLine(row, [&](Index index, int64_t position, int64_t length) {
      tensor.readLine(index, std::span(values[slot]).subspan(position, length));
    });
  };
}

/// Nothing is known of one element of an attention's result but the accuracy of the whole.
Step makeSlackOfAttention(Slot slot, ElementType type) {
  double error = type == ElementType::BF16 ? 0x1p-7 : type == ElementType::F16 ? 0x1p-10 : 0x1p-17;
  return [=](Row, RowValues &values) {
    const std::vector<double> &row = values[slot];
    double typical = std::sqrt(dot(row.data(), row.data(), row.size()) / double(row.size()));
    for (auto [value, slack] : llvm::zip(row, values[slackOf(slot)]))
      slack = error * std::max(std::abs(value), typical);
  };
}

} // namespace

Slot RowProgram::slotOf(mlir::Value tensor) {
  if (!slots.contains(tensor)) {
    if (mlir::Operation *op = tensor.getDefiningOp(); op && !llvm::isa<ir::GradientOp>(op))
      for (mlir::Value result : op->getResults())
        addSlot(result);
    else
      addSlot(tensor);
    // Making a step adds those of its operands, which so come first.
    Step step = makeStep(tensor);
    steps.push_back(std::move(step));
    if (llvm::isa_and_nonnull<ir::AttendOp, ir::MergeOp, ir::GateOp>(tensor.getDefiningOp()))
      for (mlir::Value result : tensor.getDefiningOp()->getResults())
        if (problem.hasSlack(result))
          steps.push_back(makeSlackOfAttention(slots.at(result), problem.floatType()));
  }
  return slots.at(tensor);
}

std::optional<ElementType> RowProgram::roundingOf(mlir::Value result) const {
  if (llvm::all_of(result.getUsers(), llvm::IsaPred<ir::ReturnOp>))
    return std::nullopt;
  return problem.floatType();
}

void RowProgram::addSlot(mlir::Value tensor) {
  slots[tensor] = widths.size();
  if (llvm::isa<ir::PatternType>(tensor.getType())) {
    SelectionLayout layout(ir::asSelection(tensor.getDefiningOp()).value(), problem);
    widths.push_back(layout.groups * layout.capacity);
  } else {
    widths.push_back(problem.layoutOf(tensor).width());
  }
  widths.push_back(problem.hasSlack(tensor) ? widths.back() : 0);
}

Step RowProgram::makeStep(mlir::Value tensor) {
  if (isStored(tensor))
    return makeLoad(tensor, *this);
  return llvm::TypeSwitch<mlir::Operation *, Step>(tensor.getDefiningOp())
      .Case([&](ir::AttendOp op) { return makeAttend(op, *this); })
      .Case([&](ir::GateOp op) { return makeGate(op, *this); })
      .Case([&](ir::ListOp op) { return makeList(op, *this); })
      .Case([&](ir::MergeOp op) { return makeMerge(op, *this); })
      .Case([&](ir::PoolOp op) { return makePool(op, *this); })
      .Case([&](ir::RmsNormOp op) { return makeRmsNorm(op, *this); })
      .Case([&](ir::RopeOp op) { return makeRope(op, *this); })
      .Case([&](ir::ScoreOp op) { return makeScore(op, *this); })
      .Case<ir::TopKOp, ir::TopPOp>([&](auto op) { return makeSelect(op, *this); })
      .Case([&](ir::ListPoolsOp op) { return makeListPools(op, *this); })
      .Case<ir::KlDivergenceOp, ir::KlDivergenceGradOp>(
          [&](auto op) { return makeDivergence(ir::Divergence::of(op).value(), *this); })
      .Case([&](ir::GradientOp) { return makeGradient(llvm::cast<mlir::OpResult>(tensor), *this); })
      .Default([](mlir::Operation *op) -> Step { cannotInterpret(op); });
}

void RowProgram::runOne(Row row, RowValues &values) const {
  values.reserve(widths.size());
  while (values.size() < widths.size())
    values.emplace_back(widths[values.size()]);
  for (const Step &step : steps)
    step(row, values);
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
      Row row = rowAt(*number);
      runOne(row, values);
      consume(*number, row, values);
    }
  });
}

} // namespace sparse_attn::interpreter

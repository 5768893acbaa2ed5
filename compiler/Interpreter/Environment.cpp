#include "compiler/Interpreter/Environment.h"

#include "compiler/Interpreter/RowProgram.h"
#include "dialect/SparseAttn/Selections.h"
#include "dialect/SparseAttn/Shapes.h"
#include "support/Parallel.h"

namespace sparse_attn::interpreter {
namespace {

llvm::DenseSet<mlir::Value> resultsThatLeadToSelections(mlir::Block &block) {
  llvm::DenseSet<mlir::Value> leading;
  for (mlir::Operation &op : llvm::reverse(block)) {
    if (ir::asSelection(&op) ||
        (llvm::isa<ir::ScoreOp, ir::PoolOp, ir::RmsNormOp, ir::RopeOp>(op) &&
         leading.contains(op.getResult(0))))
      for (mlir::Value operand : op.getOperands())
        if (operand.getDefiningOp() && llvm::isa<ir::TensorType>(operand.getType()))
          leading.insert(operand);
  }
  return leading;
}

} // namespace

class Environment::Computed {
public:
  Computed(Environment &environment, mlir::Value result)
      : layout(environment.layoutOf(result)), steps(environment), slot(steps.slotOf(result)),
        rows(layout.batches() * layout.queries()) {}

  void complete() {
    onAllCores(std::ssize(rows), [&](WorkQueue &queue) {
      while (std::optional<int64_t> number = queue.next())
        row(*number);
    });
  }

private:
  struct Kept {
    std::once_flag once;
    std::vector<double> values, slack;
  };

  const Kept &row(int64_t number) {
    Kept &kept = rows[number];
    std::call_once(kept.once, [&] {
      RowValues all;
      steps.runOne({number / layout.queries(), number % layout.queries()}, all);
      kept.values = std::move(all[slot]);
      kept.slack = std::move(all[slackOf(slot)]);
    });
    return kept;
  }

  RowLayout layout;
  RowProgram steps;
  Slot slot;
  std::vector<Kept> rows;

public:
  const Tensor values{layout, [this](int64_t number) { return row(number).values.data(); }};
  const Tensor slack{layout, [this](int64_t number) { return row(number).slack.data(); }};
};

Environment::Environment(const ParsedProgram &parsed, const HostProblem &problem, Audit *audit)
    : session(parsed), symbols(problem.symbols), currentAudit(audit) {
  for (auto [declared, view] : llvm::zip(parsed.signature.inputs, problem.inputs)) {
    inputs.emplace_back(view);
    if (!declared.type)
      programFloat = view.type;
  }
  if (audit)
    withSlack = resultsThatLeadToSelections(program().block());
}

std::vector<int64_t> Environment::shapeOf(mlir::Value tensor) const {
  std::vector<int64_t> shape;
  for (const Expr &size : ir::tensorInfo(tensor).shape)
    shape.push_back(integer(size));
  return shape;
}

RowLayout Environment::layoutOf(mlir::Value tensor) const {
  std::vector<int64_t> shape = shapeOf(tensor);
  return {shape, rowAxes(shape.size(), ir::tensorInfo(tensor).role)};
}

Environment::Computed &Environment::computed(mlir::Value result) {
  if (!results.contains(result)) {
    // This may add others.
    auto made = std::make_shared<Computed>(*this, result);
    results[result] = std::move(made);
  }
  return *results[result];
}

const Tensor &Environment::whole(mlir::Value tensor) {
  auto input = llvm::dyn_cast<mlir::BlockArgument>(tensor);
  return input ? inputs[input.getArgNumber()] : computed(tensor).values;
}

const Tensor &Environment::complete(mlir::Value tensor) {
  if (tensor.getDefiningOp())
    computed(tensor).complete();
  return whole(tensor);
}

const Tensor *Environment::wholeSlack(mlir::Value tensor) {
  return hasSlack(tensor) ? &computed(tensor).slack : nullptr;
}

void cannotInterpret(mlir::Operation *op) {
  throw Failure(ErrorKind::Unsupported,
                "the interpreter cannot run '" + op->getName().getStringRef().str() + "'");
}

} // namespace sparse_attn::interpreter

#include "compiler/Interpreter/Environment.h"

#include "compiler/Interpreter/Requests.h"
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
        if (!isStored(operand) && llvm::isa<ir::TensorType>(operand.getType()))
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

Environment::Environment(std::shared_ptr<Session> parsed, const HostProblem &problem, Audit *audit)
    : session(std::move(parsed)), symbols(problem.symbols), currentAudit(audit) {
  for (auto [declared, view] :
       llvm::zip(program().getInputs().getAsRange<ir::InputAttr>(), problem.inputs)) {
    inputs.emplace_back(view);
    if (declared.getElementType() == "float")
      programFloat = view.type;
  }
  if (audit)
    withSlack = resultsThatLeadToSelections(program().block());
  if (const std::optional<ir::Requests> requests = ir::requestsOf(program()))
    symbols[requests->batch] = int64_t{1};
}

Environment::Environment(Request &request, Audit *audit)
    : Environment(request.all.session, request.all.problem, audit) {
  currentRequest = &request;
  symbols = request.symbols;
}

std::vector<int64_t> Environment::shapeOf(mlir::Value tensor) const {
  std::vector<int64_t> shape;
  const std::vector<Expr> sizes = ir::tensorInfo(tensor).shape;
  const bool isShared = currentRequest && !currentRequest->all.declared.isBatch(sizes.front());
  shape.reserve(sizes.size());
  for (const Expr &size : sizes)
    shape.push_back(isShared ? currentRequest->all.integer(size) : integer(size));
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
  if (currentRequest && isStored(tensor))
    return currentRequest->tensor(tensor, programFloat);
  auto input = llvm::dyn_cast<mlir::BlockArgument>(tensor);
  return input ? inputs[input.getArgNumber()] : computed(tensor).values;
}

const Tensor &Environment::complete(mlir::Value tensor) {
  if (!isStored(tensor))
    computed(tensor).complete();
  return whole(tensor);
}

const Tensor *Environment::wholeSlack(mlir::Value tensor) {
  return hasSlack(tensor) ? &computed(tensor).slack : nullptr;
}

bool isStored(mlir::Value tensor) { return !tensor.getDefiningOp() || ir::viewOf(tensor); }

void cannotInterpret(mlir::Operation *op) {
  throw Failure(ErrorKind::Unsupported,
                "the interpreter cannot run '" + op->getName().getStringRef().str() + "'");
}

} // namespace sparse_attn::interpreter

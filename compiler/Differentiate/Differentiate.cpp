#include "compiler/Differentiate/Differentiate.h"

#include "compiler/Context.h"
#include "compiler/Differentiate/Rules.h"
#include "compiler/Passes.h"
#include "compiler/Views/Lifted.h"

using namespace mlir;

namespace sparse_attn {

#define GEN_PASS_DEF_DIFFERENTIATEPASS
#include "compiler/Passes.h.inc"

namespace {

/// Makes `program` the training forward, and puts the backward after it. Throws Failure.
ir::ProgramOp deriveBackward(ir::ProgramOp program, const GradientRequest &request) {
  const views::LiftedViews views(program);
  const gradients::Flow flow(program, request);
  gradients::Backward backward(program, flow);
  for (Operation &op : llvm::reverse(program.block()))
    gradients::derive(&op, backward);
  const ir::ProgramOp derived = backward.finish();
  views.restore(program);
  views.putOn(derived);
  return derived;
}

struct DifferentiatePass : impl::DifferentiatePassBase<DifferentiatePass> {
  using DifferentiatePassBase::DifferentiatePassBase;

  void runOnOperation() override {
    if (!llvm::is_contained<StringRef>({"both", "forward", "backward"}, keep.getValue())) {
      getOperation().emitError("keep must be both, forward or backward, but is '") << keep << "'";
      return signalPassFailure();
    }
    const GradientRequest request{{inputs.begin(), inputs.end()}, {outputs.begin(), outputs.end()}};
    for (ir::ProgramOp program : llvm::to_vector(getOperation().getOps<ir::ProgramOp>())) {
      try {
        ir::ProgramOp backward = deriveBackward(program, request);
        if (keep != "both")
          (keep == "forward" ? backward : program).erase();
      } catch (const Failure &fault) {
        program.emitError(Twine(fault.what()));
        signalPassFailure();
      }
    }
  }
};

} // namespace

TrainingPrograms differentiate(const ParsedProgram &program, const GradientRequest &request) {
  Session session(program);
  ir::ProgramOp forward = session.program();
  const ir::ProgramOp backward = deriveBackward(forward, request);
  const bool saves = forward.returnOp().getOutputs().size() > program.signature.outputs.size();
  return {saves ? parseProgram(views::textOf(forward), "<forward of " + program.fileName + ">")
                : program,
          parseProgram(views::textOf(backward), "<backward of " + program.fileName + ">")};
}

std::vector<bool> traceGradients(const ParsedProgram &program,
                                 const std::vector<std::string> &outputs) {
  Session session(program);
  const DenseSet<Value> reached =
      gradients::reachedFrom(gradients::findOutputs(session.program(), outputs));
  std::vector<bool> flags;
  for (Value input : session.program().block().getArguments())
    flags.push_back(reached.contains(input));
  return flags;
}

} // namespace sparse_attn

#include "runtime/Runner.h"

#include "runtime/Jit.h"

namespace sparse_attn {

Runner::Runner(const ParsedProgram &program, Problem boundProblem, Device &device)
    : device(device), problem(std::move(boundProblem)),
      compiledPlan(
          Jit::global().plan(program, specializationOf(program.signature, problem, device.arch()))),
      launch(program.signature, *compiledPlan, problem, device.multiprocessors()) {
  checkAddresses(program.signature, problem.inputs, problem.outputs);
  kernels = device.load(*compiledPlan);
  if (launch.workspaceBytes() != 0)
    workspace = device.allocate(launch.workspaceBytes());
}

void Runner::run(void *stream) const {
  launch.run({device, *kernels, workspace.get(), launch.workspaceBytes(), stream}, problem.inputs,
             problem.outputs);
}

} // namespace sparse_attn

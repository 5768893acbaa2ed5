#include "tools/sparse-attn/HostTime.h"

#include "runtime/Dispatcher.h"

#include <algorithm>
#include <chrono>

namespace sparse_attn::tools {
namespace {

std::vector<sparse_attn_tensor> describeTensors(const std::vector<Signature::Tensor> &declared,
                                                std::span<const TensorView> views, int ordinal) {
  std::vector<sparse_attn_tensor> tensors;
  for (size_t i = 0; i < views.size(); ++i) {
    const TensorView &view = views[i];
    tensors.push_back({declared[i].name.c_str(),
                       view.data,
                       toDtype(view.type),
                       SPARSE_ATTN_CUDA,
                       ordinal,
                       view.rank,
                       {},
                       {}});
    std::ranges::copy(view.sizes, tensors.back().sizes);
    std::ranges::copy(view.strides, tensors.back().strides);
  }
  return tensors;
}

} // namespace

double measureHostTime(const ParsedProgram &program, const Problem &problem, CudaDevice &gpu) {
  const Signature &signature = program.signature;
  const auto inputs = describeTensors(signature.inputs, problem.inputs, gpu.info().ordinal);
  const auto outputs = describeTensors(signature.outputs, problem.outputs, gpu.info().ordinal);
  std::vector<sparse_attn_parameter> parameters;
  parameters.reserve(signature.parameters.size());
  for (const Signature::Symbol &parameter : signature.parameters)
    parameters.push_back({parameter.name.c_str(), toDouble(problem.symbols.at(parameter.name))});
  sparse_attn_call call = SPARSE_ATTN_CALL_INIT;
  call.inputs = inputs.data();
  call.num_inputs = inputs.size();
  call.outputs = outputs.data();
  call.num_outputs = outputs.size();
  call.parameters = parameters.data();
  call.num_parameters = parameters.size();
  call.deterministic = problem.deterministic ? 1 : 0;

  Dispatcher dispatcher(program);
  call.workspace_bytes = dispatcher.prepare(call)->launch->workspaceBytes();
  const std::shared_ptr<void> workspace = gpu.allocate(call.workspace_bytes);
  call.workspace = workspace.get();

  // A burst is too short to fill the driver's queue, which would make the host wait.
  using Clock = std::chrono::steady_clock;
  constexpr int burst = 20, mostBursts = 50;
  const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(100);
  std::vector<double> times;
  for (int bursts = 0; bursts == 0 || (bursts < mostBursts && Clock::now() < deadline); ++bursts) {
    gpu.time(1, /*flushL2=*/false, [&] {
      for (int i = 0; i < burst && (i < 3 || Clock::now() < deadline); ++i) {
        const Clock::time_point start = Clock::now();
        dispatcher.run(call);
        times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
      }
    });
  }
  std::ranges::sort(times);
  return times.at(times.size() / 2);
}

} // namespace sparse_attn::tools

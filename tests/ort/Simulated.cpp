// Linked with the operator's objects, this takes the place of the library's sparse_attn_run: the
// CPU provider's calls then run as CUDA kernels in the simulator, for SPARSE_ATTN_SIM_ARCH.
#include "runtime/BoundCall.h"
#include "runtime/Runner.h"
#include "runtime/Settings.h"
#include "sparse_attn/sparse_attn.hpp"
#include "tests/simulator/Simulator.h"

#include <utility>

using namespace sparse_attn;

namespace {

/// From the first element to the last. No stride of the operator's is negative.
size_t extentOf(const TensorView &view) {
  int64_t elements = 1;
  for (int axis = 0; axis < view.rank; ++axis)
    elements += (view.sizes[axis] - 1) * view.strides[axis];
  return isEmpty(view) ? 0 : elements * byteWidth(view.type);
}

void simulate(const char *text, const sparse_attn_call &call) {
  const ParsedProgram program = parseProgram(text, "operator");
  simulator::Simulator device({.arch = environmentVariable("SPARSE_ATTN_SIM_ARCH")});
  Problem problem = BoundCall(program.signature, call).problem();
  std::vector<std::shared_ptr<void>> allocations;
  std::vector<std::pair<void *, const TensorView *>> written;
  auto move = [&](TensorView &view, bool isWritten) {
    if (isEmpty(view))
      return;
    const size_t shift = reinterpret_cast<uintptr_t>(view.data) % 16;
    void *copy = allocations.emplace_back(device.allocate(shift + extentOf(view))).get();
    void *original = std::exchange(view.data, static_cast<std::byte *>(copy) + shift);
    device.upload(view.data, original, extentOf(view));
    if (isWritten)
      written.emplace_back(original, &view);
  };
  for (size_t i = 0; i < problem.inputs.size(); ++i)
    move(problem.inputs[i], program.signature.inputs[i].written);
  for (TensorView &output : problem.outputs)
    move(output, true);

  Runner(program, problem, device).run();
  for (const auto &[original, view] : written)
    device.download(original, view->data, extentOf(*view));
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
sparse_attn_status sparse_attn_run(const sparse_attn_program *program,
                                   const sparse_attn_call *call) {
  // An exception passes through the operator's C++ wrapper, and becomes onnxruntime's error.
  simulate(sparse_attn_program_get_info(program)->text, *call);
  return SPARSE_ATTN_OK;
}

#include "tests/simulator/SmallKernel.h"

#include <fmt/core.h>

namespace sparse_attn::simulator {
namespace {

struct alignas(64) Arguments {
  std::array<std::byte, 128> map{};
  void *in = nullptr;
  void *out = nullptr;
};

constexpr std::string_view frame = R"({0}
struct Arguments {{ TensorMap map; int64_t in, out; }};
#define input(i) ld_global<4>(in + 4 * (i), true, 0)
#define output(i, value) st_global<4>(out + 4 * (i), true, value)
#define fillShared(words) \
  for (int32_t i = thread; i < (words); i += {1}) st_shared<4>(shared + 4 * i, input(i))
KERNEL({1}, 1) void kernel(ARGUMENTS(Arguments) args) {{
  const int64_t in = args.in, out = args.out;
  const int32_t thread = thread_id(), lane = thread % 32, warp = thread / 32, shared = shared_base();
{2}
}}
)";

std::shared_ptr<void> copyTo(Device &device, const std::vector<int32_t> &words) {
  std::shared_ptr<void> memory = device.allocate(4 * words.size());
  if (!words.empty())
    device.upload(memory.get(), words.data(), 4 * words.size());
  return memory;
}

} // namespace

std::vector<int32_t> SmallKernel::run(Device &device, const std::string &deviceHeader) const {
  Plan plan;
  plan.specialization.arch = device.arch();
  plan.source = fmt::format(frame, deviceHeader, threads, body);
  Plan::Kernel &kernel = plan.stages.emplace_back().kernels.emplace_back();
  kernel.name = "kernel";
  kernel.threads = threads;
  kernel.sharedBytes = sharedBytes;
  kernel.argumentBytes = sizeof(Arguments);

  std::shared_ptr<void> in = copyTo(device, input);
  std::shared_ptr<void> out = copyTo(device, output);
  Arguments arguments{.in = in.get(), .out = out.get()};
  if (!box.empty()) {
    TensorView mapped = tensor;
    mapped.data = tensorIsOutput ? out.get() : in.get();
    device.encodeTensorMap(mapped, box, arguments.map);
  }
  std::unique_ptr<LoadedKernels> kernels = device.load(plan);
  kernels->launch(0, blocks, std::as_bytes(std::span(&arguments, 1)), nullptr);
  std::vector<int32_t> result(output.size());
  device.download(result.data(), out.get(), 4 * result.size());
  return result;
}

} // namespace sparse_attn::simulator

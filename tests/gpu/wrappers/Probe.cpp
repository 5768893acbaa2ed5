#include "tests/gpu/wrappers/Probe.h"

#include "runtime/CudaDevice.h"
#include "support/Error.h"
#include "tests/simulator/AllTimings.h"

#include <fmt/core.h>

namespace sparse_attn::probes {
namespace {

[[noreturn]] void skip(const std::string &reason) {
  fmt::print("skipped: {}\n", reason);
  std::exit(77); // NOLINT(concurrency-mt-unsafe)
}

} // namespace

Target::Target(bool gpu, bool hopper) : hopper(hopper) {
  if (!gpu) {
    device = std::make_shared<simulator::AllTimings>(
        simulator::Options{.arch = hopper ? "sm_90a" : "sm_80"});
    return;
  }
  try {
    device.reset(&CudaDevice::open(0), [](Device *) {});
  } catch (const Failure &failure) {
    if (failure.kind() != ErrorKind::Unavailable)
      throw;
    skip(failure.what());
  }
  if (hopper && device->arch() != "sm_90a")
    skip(fmt::format("these probes need sm_90a, and the GPU is {}", device->arch()));
}

Words Target::run(const SmallKernel &kernel, const std::set<WgmmaForm> &forms) const {
  return kernel.run(*device, "#define SPARSE_ATTN_WATCHDOG\n" + deviceHeader(hopper, forms));
}

} // namespace sparse_attn::probes

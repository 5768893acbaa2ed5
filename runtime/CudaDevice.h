#pragma once

#include "runtime/Device.h"

#include <functional>

// GPUs, through the driver, which is loaded at first use. Without a driver or a GPU these functions
// throw Failure (Unavailable), saying what is missing.
namespace sparse_attn {

struct GpuInfo {
  int ordinal = 0;
  std::string name;
  /// The compute capability. Below 8.0 the GPU cannot be opened.
  int major = 0;
  int minor = 0;
  int multiprocessors = 0;
  size_t memoryBytes = 0;
  size_t l2Bytes = 0;
};

/// The newest CUDA that the driver supports, such as "13.0".
std::string cudaDriverVersion();
std::vector<GpuInfo> listGpus();
/// "sm_90a" for 9.0, else "sm_XY". Refuses a capability below 8.0.
std::string archOf(int major, int minor);

/// A GPU in one context. Each function leaves the caller's current context as it was.
class CudaDevice : public Device {
public:
  /// In the current context if that is on this GPU, else in the primary one. Cheap after the first
  /// call. The device, and all kernels loaded on it, last as long as the process.
  static CudaDevice &open(int ordinal);

  virtual const GpuInfo &info() const = 0;

  /// Calls `work`, which queues on the default stream, `count` times, and gives the GPU's time for
  /// each in milliseconds. With `flushL2`, each starts with none of its data in the L2 cache.
  virtual std::vector<double> time(int count, bool flushL2, const std::function<void()> &work) = 0;

  /// Refuses pageable host memory and the memory of another GPU.
  virtual void checkAddress(std::string_view name, const void *address, void *stream) const = 0;
};

/// Whether the host cannot read `address` because it is a GPU's. Never starts the driver.
bool isGpuAddress(const void *address);

} // namespace sparse_attn

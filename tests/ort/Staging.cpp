// Tests the operator's CUDA kernels with an onnxruntime that has no CUDA provider. This library
// loads the real one, from SPARSE_ATTN_ORT_LIBRARY, and registers its CUDA kernels for the CPU
// provider. It changes the few functions of the OrtApi that tell the providers apart, so that a
// kernel sees GPU copies of its tensors, a stream, and GPU scratch memory.
//
// Unless SPARSE_ATTN_ORT_CAPTURE is 0, each call is captured in a CUDA graph, which is then run.
#include "bindings/onnxruntime/Driver.h"

#include <onnxruntime_c_api.h>

#include <cstring>
#include <map>

using sparse_attn::ort::DriverFunction;

namespace {

constexpr size_t totalSequenceLength = 10;

template <typename... Arguments>
void cuda(const char *name, Arguments... arguments) {
  DriverFunction<Arguments...>{name}(arguments...);
}

const OrtApi *real = nullptr;
OrtApi changed;

void require(OrtStatus *status) {
  if (status)
    throw std::runtime_error(real->GetErrorMessage(status));
}

/// The GPU's side of one call.
class Stage {
public:
  Stage() {
    void *context = nullptr;
    cuda("cuInit", 0U);
    cuda("cuDevicePrimaryCtxRetain", &context, 0);
    cuda("cuCtxSetCurrent", context);
    cuda("cuStreamCreate", &stream, 1U);
  }
  Stage(const Stage &) = delete;
  ~Stage() {
    for (void *data : allocations)
      cuda("cuMemFree_v2", data);
    cuda("cuStreamDestroy_v2", stream);
  }

  /// Filled with NaNs.
  void *allocate(size_t bytes) {
    void *data = nullptr;
    cuda("cuMemAlloc_v2", &data, std::max<size_t>(bytes, 1));
    cuda("cuMemsetD8Async", data, uint8_t{0xff}, bytes, stream);
    return allocations.emplace_back(data);
  }

  /// Values that share their memory share their copy. An input is uploaded before the kernel runs.
  void *copyOf(const OrtValue *value, bool upload = false) {
    void *host = nullptr;
    size_t bytes = 0;
    require(real->GetTensorMutableData(const_cast<OrtValue *>(value), &host));
    require(real->GetTensorSizeInBytes(value, &bytes));
    if (value == onHost || bytes == 0)
      return host;
    if (!copies.contains(host)) {
      copies[host] = {allocate(bytes), bytes};
      if (upload)
        cuda("cuMemcpyHtoDAsync_v2", copies[host].first, host, bytes, stream);
    }
    return copies[host].first;
  }

  /// Inputs too, so that a write to one shows.
  void download() const {
    cuda("cuStreamSynchronize", stream);
    for (const auto &[host, copy] : copies)
      cuda("cuMemcpyDtoH_v2", host, copy.first, copy.second);
  }

  void *stream = nullptr;
  const OrtValue *onHost = nullptr;

private:
  std::map<void *, std::pair<void *, size_t>> copies;
  std::vector<void *> allocations;
};

thread_local Stage *stage = nullptr;
decltype(OrtCustomOp::KernelComputeV2) computeOnGpu = nullptr;

OrtStatus *captureAndRun(void *kernel, OrtKernelContext *context) {
  constexpr int relaxed = 2; // For `allocate`.
  void *graph = nullptr, *executable = nullptr;
  cuda("cuStreamBeginCapture_v2", stage->stream, relaxed);
  OrtStatus *status = computeOnGpu(kernel, context);
  cuda("cuStreamEndCapture", stage->stream, &graph);
  if (!status) {
    cuda("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
    cuda("cuGraphLaunch", executable, stage->stream);
    cuda("cuGraphExecDestroy", executable);
  }
  cuda("cuGraphDestroy", graph);
  return status;
}

OrtStatus *computeStaged(void *kernel, OrtKernelContext *context) try {
  Stage own;
  stage = &own;
  size_t count = 0;
  require(real->KernelContext_GetInputCount(context, &count));
  for (size_t slot = 0; slot < count; ++slot) {
    const OrtValue *value = nullptr;
    require(real->KernelContext_GetInput(context, slot, &value));
    if (slot == totalSequenceLength)
      own.onHost = value;
    if (value)
      own.copyOf(value, /*upload=*/true);
  }
  const char *capture = std::getenv("SPARSE_ATTN_ORT_CAPTURE");
  const bool direct = capture && std::strcmp(capture, "0") == 0;
  OrtStatus *status = direct ? computeOnGpu(kernel, context) : captureAndRun(kernel, context);
  if (!status)
    own.download();
  return status;
} catch (const std::exception &error) {
  return real->CreateStatus(ORT_FAIL, error.what());
}

OrtStatus *addIfOnGpu(OrtCustomOpDomain *domain, const OrtCustomOp *op) noexcept {
  if (std::strcmp(op->GetExecutionProviderType(op), "CUDAExecutionProvider") != 0)
    return nullptr;
  if (op->GetInputMemoryType(op, totalSequenceLength) != OrtMemTypeCPUInput)
    return real->CreateStatus(ORT_FAIL, "total_sequence_length is not in host memory");
  auto *own = const_cast<OrtCustomOp *>(op);
  computeOnGpu = own->KernelComputeV2;
  own->KernelComputeV2 = computeStaged;
  own->GetExecutionProviderType = [](const OrtCustomOp *) { return "CPUExecutionProvider"; };
  return real->CustomOpDomain_Add(domain, own);
}

void changeApi() {
  using Status = OrtStatus *;
  changed = *real;
  changed.CustomOpDomain_Add = addIfOnGpu;
  changed.GetTensorMutableData = [](OrtValue *value, void **data) noexcept -> Status {
    *data = stage->copyOf(value);
    return nullptr;
  };
  changed.KernelContext_GetGPUComputeStream = [](const OrtKernelContext *,
                                                 void **stream) noexcept -> Status {
    *stream = stage->stream;
    return nullptr;
  };
  changed.KernelContext_GetScratchBuffer = [](const OrtKernelContext *, const OrtMemoryInfo *,
                                              size_t bytes, void **data) noexcept -> Status {
    *data = stage->allocate(bytes);
    return nullptr;
  };
  changed.AllocatorFree = [](OrtAllocator *, void *) noexcept -> Status { return nullptr; };
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" SPARSE_ATTN_API OrtStatus *RegisterCustomOps(OrtSessionOptions *options,
                                                        const OrtApiBase *base) {
  real = base->GetApi(ORT_API_VERSION);
  changeApi();
  const char *path = std::getenv("SPARSE_ATTN_ORT_LIBRARY");
  void *library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : nullptr;
  if (!library)
    return real->CreateStatus(ORT_FAIL, "cannot load SPARSE_ATTN_ORT_LIBRARY");
  static const OrtApiBase own{[](uint32_t) noexcept -> const OrtApi * { return &changed; },
                              base->GetVersionString};
  return reinterpret_cast<decltype(&RegisterCustomOps)>(dlsym(library, "RegisterCustomOps"))(
      options, &own);
}

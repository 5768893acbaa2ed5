#include "bindings/onnxruntime/Memory.h"

#include "bindings/onnxruntime/Driver.h"

#include <cstring>

namespace sparse_attn::ort {
namespace {

class HostMemory final : public Memory {
public:
  DeviceId device() const override { return DeviceId::cpu(); }
  void *stream() const override { return nullptr; }
  void *scratch(size_t bytes) override { return buffers.emplace_back(bytes).data(); }
  void copy(void *to, const void *from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void clear(void *data, size_t bytes) override { std::memset(data, 0, bytes); }
  void download(void *to, const void *from, size_t bytes) override { copy(to, from, bytes); }

private:
  std::vector<std::vector<std::byte>> buffers;
};

class GpuMemory final : public Memory {
public:
  GpuMemory(const OrtKernelContext *context, const Value &tensor) : context(context) {
    check(api().GetTensorMemoryInfo(tensor.handle, &place));
    check(api().MemoryInfoGetId(place, &ordinal));
    check(api().KernelContext_GetGPUComputeStream(context, &queue));
  }

  DeviceId device() const override { return DeviceId::cuda(ordinal); }
  void *stream() const override { return queue; }

  /// onnxruntime's arena gives a freed buffer only to later work of the same stream.
  void *scratch(size_t bytes) override {
    OrtAllocator *found = nullptr;
    check(api().KernelContext_GetAllocator(context, place, &found));
    const std::shared_ptr<OrtAllocator> allocator(found, api().ReleaseAllocator);
    void *data = nullptr;
    check(api().KernelContext_GetScratchBuffer(context, place, bytes, &data));
    if (!data)
      throw Error(SPARSE_ATTN_DEVICE_FAILED, fmt::format("cannot allocate {} bytes", bytes));
    buffers.emplace_back(data, [allocator](void *buffer) {
      succeeds(api().AllocatorFree(allocator.get(), buffer));
    });
    return data;
  }

  void copy(void *to, const void *from, size_t bytes) override {
    static const DriverFunction<void *, const void *, size_t, void *> call("cuMemcpyDtoDAsync_v2");
    call(to, from, bytes, queue);
  }

  void clear(void *data, size_t bytes) override {
    static const DriverFunction<void *, unsigned char, size_t, void *> call("cuMemsetD8Async");
    call(data, 0, bytes, queue);
  }

  void download(void *to, const void *from, size_t bytes) override {
    static const DriverFunction<void *, int *> isCapturing("cuStreamIsCapturing");
    static const DriverFunction<void *, const void *, size_t, void *> call("cuMemcpyDtoHAsync_v2");
    static const DriverFunction<void *> synchronise("cuStreamSynchronize");
    int capturing = 0;
    isCapturing(queue, &capturing);
    if (capturing != 0)
      refuse("strict validation waits for the stream, so a CUDA graph cannot capture it");
    call(to, from, bytes, queue);
    synchronise(queue);
  }

private:
  const OrtKernelContext *context;
  const OrtMemoryInfo *place = nullptr;
  int ordinal = 0;
  void *queue = nullptr;
  std::vector<std::shared_ptr<void>> buffers;
};

} // namespace

std::unique_ptr<Memory> Memory::onHost() { return std::make_unique<HostMemory>(); }

std::unique_ptr<Memory> Memory::onGpu(const OrtKernelContext *context, const Value &tensor) {
  return std::make_unique<GpuMemory>(context, tensor);
}

} // namespace sparse_attn::ort

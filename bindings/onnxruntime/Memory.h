#pragma once

#include "bindings/onnxruntime/Ort.h"

namespace sparse_attn::ort {

/// The memory of one call of a kernel. Functions keep the order of its stream.
class Memory {
public:
  virtual ~Memory() = default;

  static std::unique_ptr<Memory> onHost();
  /// On the GPU that holds `tensor`.
  static std::unique_ptr<Memory> onGpu(const OrtKernelContext *context, const Value &tensor);

  virtual DeviceId device() const = 0;
  virtual void *stream() const = 0;
  /// For the work that is queued while this object lives.
  virtual void *scratch(size_t bytes) = 0;
  virtual void copy(void *to, const void *from, size_t bytes) = 0;
  virtual void clear(void *data, size_t bytes) = 0;
  /// Waits for the stream, and so is refused under the capture of a CUDA graph.
  virtual void download(void *to, const void *from, size_t bytes) = 0;
};

} // namespace sparse_attn::ort

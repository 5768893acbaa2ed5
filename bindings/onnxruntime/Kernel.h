#pragma once

#include "bindings/onnxruntime/Attributes.h"

namespace sparse_attn::ort {

/// One node of a session. Threads may share it.
class Kernel {
public:
  /// Refuses bad attributes, and a width of `query` that is known to be bad.
  Kernel(const OrtKernelInfo *info, sparse_attn_dtype dtype, bool onGpu);

  void compute(OrtKernelContext *context) const;

private:
  Attributes attributes;
  sparse_attn_dtype dtype;
  bool onGpu;
};

} // namespace sparse_attn::ort

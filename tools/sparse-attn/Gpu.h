#pragma once

#include "runtime/CudaDevice.h"
#include "runtime/Nvrtc.h"

namespace sparse_attn::tools {

/// The first GPU that CUDA_VISIBLE_DEVICES leaves. Throws Failure unless there is NVRTC too.
inline CudaDevice &openGpu() {
  CudaDevice &gpu = CudaDevice::open(0);
  nvrtcInfo();
  return gpu;
}

inline std::string describeGpu(const CudaDevice &gpu) {
  return "cuda (" + gpu.info().name + ", " + gpu.arch() + ")";
}

} // namespace sparse_attn::tools

#pragma once

#include <span>
#include <string>

// NVRTC, loaded at first use. Without it these throw Failure (Unavailable), saying what to install.
namespace sparse_attn {

struct NvrtcInfo {
  int major = 0;
  int minor = 0;
  std::string path;
  /// For cache keys. It also tells patch releases apart.
  std::string identity;
};

const NvrtcInfo &nvrtcInfo();

/// What NVRTC makes of a source.
struct Binary {
  std::string cubin;
  std::string ptx;
  /// With the output of `ptxas -v`: see PtxasLog.h.
  std::string log;
};

/// Always compiles; Jit::binary is the cached way. If ptxas miscompiles a copy with a cache hint
/// (see Cubin.h), it compiles again without such hints.
Binary compileWithNvrtc(const std::string &source, std::span<const std::string> options);

} // namespace sparse_attn

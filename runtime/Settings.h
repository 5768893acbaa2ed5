#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace sparse_attn {

/// How the JIT behaves.
struct Settings {
  /// SPARSE_ATTN_CACHE_DIR, or its default. Empty if there is no home folder: no disk cache.
  std::filesystem::path cacheFolder;
  /// SPARSE_ATTN_DUMP_DIR, or empty.
  std::filesystem::path dumpFolder;
  /// SPARSE_ATTN_NVRTC_OPTIONS, split at white space.
  std::vector<std::string> nvrtcOptions;
  /// SPARSE_ATTN_LOG is set, and not to 0.
  bool log = false;

  static Settings fromEnvironment();
};

/// The variable's value; empty if it is not set.
std::string environmentVariable(const char *name);

} // namespace sparse_attn

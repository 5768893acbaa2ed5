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
  /// A miss is an error: SPARSE_ATTN_CACHE_ONLY is set and not 0, or `overrideCacheOnly` says so.
  bool cacheOnly = false;
  /// SPARSE_ATTN_CACHE_MIB: what the cache folder may hold.
  uintmax_t cacheBytes = uintmax_t{1} << 30;

  static Settings fromEnvironment();
};

/// Overrides SPARSE_ATTN_CACHE_ONLY in this process, and gives the setting until now.
bool overrideCacheOnly(bool cacheOnly);

/// Throws Failure, naming `what`, unless `text` is a whole number of MiB. Gives bytes.
uintmax_t parseMebibytes(std::string_view text, std::string_view what);

/// The variable's value; empty if it is not set.
std::string environmentVariable(const char *name);

} // namespace sparse_attn

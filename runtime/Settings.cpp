#include "runtime/Settings.h"

#include <cstdlib>
#include <sstream>

namespace sparse_attn {
namespace {

std::filesystem::path defaultCacheFolder() {
  // The XDG specification says to ignore a relative path.
  if (const std::filesystem::path cache = environmentVariable("XDG_CACHE_HOME");
      cache.is_absolute())
    return cache / "sparse-attn";
  const std::filesystem::path home = environmentVariable("HOME");
  return home.is_absolute() ? home / ".cache" / "sparse-attn" : std::filesystem::path();
}

} // namespace

std::string environmentVariable(const char *name) {
  const char *value = std::getenv(name); // NOLINT(concurrency-mt-unsafe)
  return value ? value : "";
}

Settings Settings::fromEnvironment() {
  Settings settings;
  settings.cacheFolder = environmentVariable("SPARSE_ATTN_CACHE_DIR");
  if (settings.cacheFolder.empty())
    settings.cacheFolder = defaultCacheFolder();
  settings.dumpFolder = environmentVariable("SPARSE_ATTN_DUMP_DIR");
  std::istringstream options(environmentVariable("SPARSE_ATTN_NVRTC_OPTIONS"));
  for (std::string option; options >> option;)
    settings.nvrtcOptions.push_back(option);
  const std::string log = environmentVariable("SPARSE_ATTN_LOG");
  settings.log = !log.empty() && log != "0";
  return settings;
}

} // namespace sparse_attn

#include "runtime/Settings.h"

#include "runtime/Messages.h"

#include <atomic>
#include <charconv>
#include <cstdlib>
#include <optional>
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

bool isSet(const char *variable) {
  const std::string value = environmentVariable(variable);
  return !value.empty() && value != "0";
}

std::atomic<std::optional<bool>> cacheOnlyOverride;

bool resolveCacheOnly(std::optional<bool> chosen) {
  return chosen ? *chosen : isSet("SPARSE_ATTN_CACHE_ONLY");
}

} // namespace

bool overrideCacheOnly(bool cacheOnly) {
  return resolveCacheOnly(cacheOnlyOverride.exchange(cacheOnly));
}

uintmax_t parseMebibytes(std::string_view text, std::string_view what) {
  uint32_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size())
    refuse("{} must be a whole number of MiB below 2^32, but is '{}'", what, text);
  return uintmax_t{count} << 20;
}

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
  settings.log = isSet("SPARSE_ATTN_LOG");
  settings.cacheOnly = resolveCacheOnly(cacheOnlyOverride.load());
  if (const std::string size = environmentVariable("SPARSE_ATTN_CACHE_MIB"); !size.empty())
    settings.cacheBytes = parseMebibytes(size, "SPARSE_ATTN_CACHE_MIB");
  return settings;
}

} // namespace sparse_attn

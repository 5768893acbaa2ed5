#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

// The cache folder has a subfolder for each kind of entry. An entry is the file KEY.entry, a
// container whose first part describes it, and any other files named KEY.*.
namespace sparse_attn {

struct CacheEntry {
  std::string kind;
  std::string key;
  std::vector<std::filesystem::path> files;
  uintmax_t bytes = 0;
  std::filesystem::file_time_type lastUsed = std::filesystem::file_time_type::min();
};

inline constexpr std::string_view planKind = "plans", cubinKind = "cubins",
                                  failureKind = "failures";

std::filesystem::path entryPath(const std::filesystem::path &folder, std::string_view kind,
                                std::string_view key, std::string_view extension = ".entry");

/// A file gives nothing if it is missing, cut, altered, renamed or of another version, or if
/// another user could have written it.
std::optional<std::vector<std::string>> readCacheEntry(const std::filesystem::path &path);

/// Keeps the entry from eviction for longer.
void markUsed(const std::filesystem::path &path);

/// Needs no lock: racing writers publish equal files. Throws Failure if it cannot write.
void writeCacheEntry(const std::filesystem::path &path, std::span<const std::string_view> parts);

/// The latest used first. Files that the cache did not name are left out.
std::vector<CacheEntry> listCache(const std::filesystem::path &folder);

/// Removes the least recently used entries until `maxBytes` remain, and gives those removed.
std::vector<CacheEntry> pruneCache(const std::filesystem::path &folder, uintmax_t maxBytes);

} // namespace sparse_attn

#pragma once

#include "runtime/Settings.h"

#include <optional>
#include <span>

// The cache folder has a subfolder for each kind of entry. An entry is the file KEY.entry, a
// container whose first part describes it, and any other files named KEY.*.
namespace sparse_attn {

struct EntryName {
  std::string key;
  /// Lines of `field: value`, from which the key follows. The first says what the entry is for.
  std::string description;
};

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

/// The entry's parts after its description, if there are `count` of them. Counts as a use.
std::optional<std::vector<std::string>> fetchEntry(const Settings &settings, std::string_view kind,
                                                   const EntryName &name, size_t count);

/// An extension and a content.
using CacheFile = std::pair<std::string_view, std::string_view>;

/// Writes an entry, with `files` beside it, and evicts for it. Needs no lock: racing writers
/// publish equal files. Only warns if it cannot write.
void storeEntry(const Settings &settings, std::string_view kind, const EntryName &name,
                std::vector<std::string_view> parts, std::initializer_list<CacheFile> files = {});

/// The latest used first. Files that the cache did not name are left out.
std::vector<CacheEntry> listCache(const std::filesystem::path &folder);

/// Removes the least recently used entries until `maxBytes` remain, and gives those removed.
std::vector<CacheEntry> pruneCache(const std::filesystem::path &folder, uintmax_t maxBytes);

} // namespace sparse_attn

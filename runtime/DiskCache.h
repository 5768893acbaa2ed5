#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace sparse_attn {

/// SHA-256 in hexadecimal. Where one part ends and the next begins matters.
std::string hashOf(std::span<const std::string_view> parts);

/// A cache entry is one file: the line `sparse-attn-cache VERSION CHECKSUM SIZE...`, then parts of
/// those sizes. The checksum covers the parts and the file's name. A file that is missing, cut,
/// altered or of another version gives nothing.
std::optional<std::vector<std::string>> readCacheEntry(const std::filesystem::path &path);

/// Needs no lock: racing writers publish equal files. Throws Failure if it cannot write.
void writeCacheEntry(const std::filesystem::path &path, std::span<const std::string_view> parts);

} // namespace sparse_attn

#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

// Cache entries and bundles are the line `FORMAT VERSION CHECKSUM SIZE...`, then parts of those
// sizes. `format` is the first two words. The checksum covers the parts and `salt`.
namespace sparse_attn {

/// SHA-256 in hexadecimal. Where one part ends and the next begins matters.
std::string hashOf(std::span<const std::string_view> parts);

/// Enough of a hash to tell entries apart by eye.
inline std::string shortHash(std::string_view hash) { return std::string(hash.substr(0, 12)); }

std::string packParts(std::string_view format, std::span<const std::string_view> parts,
                      std::string_view salt = "");

/// Nothing if `content` is cut, altered or of another format.
std::optional<std::vector<std::string>>
unpackParts(std::string_view format, std::string_view content, std::string_view salt = "");

} // namespace sparse_attn

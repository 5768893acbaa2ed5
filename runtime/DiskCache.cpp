#include "runtime/DiskCache.h"

#include "runtime/Files.h"
#include "support/Error.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/SHA256.h>
#include <sstream>

namespace sparse_attn {
namespace {

constexpr std::string_view formatAndVersion = "sparse-attn-cache 1 ";
constexpr size_t maxEntryBytes = size_t{1} << 30;

std::string headerOf(const std::filesystem::path &path, std::span<const std::string_view> parts) {
  const std::string name = path.filename().string();
  std::vector<std::string_view> checked(parts.begin(), parts.end());
  checked.emplace_back(name);
  std::string header = std::string(formatAndVersion) + hashOf(checked);
  for (const std::string_view part : parts)
    header += " " + std::to_string(part.size());
  return header;
}

} // namespace

std::string hashOf(std::span<const std::string_view> parts) {
  llvm::SHA256 hash;
  for (const std::string_view part : parts) {
    hash.update(std::to_string(part.size()) + ":");
    hash.update(llvm::StringRef(part));
  }
  return llvm::toHex(hash.final(), /*LowerCase=*/true);
}

std::optional<std::vector<std::string>> readCacheEntry(const std::filesystem::path &path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored))
    return std::nullopt;
  std::string content;
  try {
    content = readFile(path, maxEntryBytes);
  } catch (const Failure &) {
    return std::nullopt;
  }
  const size_t lineEnd = content.find('\n');
  if (lineEnd == std::string::npos || !content.starts_with(formatAndVersion))
    return std::nullopt;

  const std::string header = content.substr(0, lineEnd);
  std::istringstream fields(header.substr(formatAndVersion.size()));
  fields.imbue(std::locale::classic());
  std::string checksum;
  fields >> checksum;
  std::string_view rest = std::string_view(content).substr(lineEnd + 1);
  std::vector<std::string_view> parts;
  for (size_t size = 0; fields >> size && size <= rest.size(); rest.remove_prefix(size))
    parts.push_back(rest.substr(0, size));
  if (!rest.empty() || header != headerOf(path, parts))
    return std::nullopt;
  return std::vector<std::string>(parts.begin(), parts.end());
}

void writeCacheEntry(const std::filesystem::path &path, std::span<const std::string_view> parts) {
  std::string content = headerOf(path, parts) + "\n";
  for (const std::string_view part : parts)
    content += part;
  publishFile(path, content);
}

} // namespace sparse_attn

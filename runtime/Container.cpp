#include "runtime/Container.h"

#include <charconv>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/SHA256.h>

namespace sparse_attn {
namespace {

constexpr size_t hashLength = 64;
constexpr size_t maxParts = size_t{1} << 16;

std::string headerOf(std::string_view format, std::span<const std::string_view> parts,
                     std::string_view salt) {
  std::vector<std::string_view> checked(parts.begin(), parts.end());
  checked.push_back(salt);
  std::string header = std::string(format) + " " + hashOf(checked);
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

std::string packParts(std::string_view format, std::span<const std::string_view> parts,
                      std::string_view salt) {
  std::string content = headerOf(format, parts, salt) + "\n";
  for (const std::string_view part : parts)
    content += part;
  return content;
}

std::optional<std::vector<std::string>>
unpackParts(std::string_view format, std::string_view content, std::string_view salt) {
  const size_t lineEnd = content.find('\n');
  const size_t sizesAt = format.size() + 1 + hashLength;
  if (lineEnd == std::string_view::npos || lineEnd < sizesAt || !content.starts_with(format))
    return std::nullopt;

  std::string_view rest = content.substr(lineEnd + 1);
  std::vector<std::string_view> parts;
  const char *end = content.data() + lineEnd;
  for (const char *space = content.data() + sizesAt; space != end;) {
    size_t size = 0;
    const auto [next, error] = std::from_chars(space + 1, end, size);
    if (error != std::errc() || size > rest.size() || parts.size() == maxParts)
      return std::nullopt;
    parts.push_back(rest.substr(0, size));
    rest.remove_prefix(size);
    space = next;
  }
  if (!rest.empty() || content.substr(0, lineEnd) != headerOf(format, parts, salt))
    return std::nullopt;
  return std::vector<std::string>(parts.begin(), parts.end());
}

} // namespace sparse_attn

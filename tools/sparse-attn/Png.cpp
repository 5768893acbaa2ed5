#include "tools/sparse-attn/Png.h"

#include <zlib.h>

#include <new>
#include <vector>

namespace sparse_attn::tools {
namespace {

std::string bigEndian(size_t value) {
  return {char(value >> 24), char(value >> 16), char(value >> 8), char(value)};
}

std::string chunk(const std::string &type, const std::string &data) {
  std::string body = type + data;
  return bigEndian(data.size()) + body +
         bigEndian(crc32_z(0, reinterpret_cast<const Bytef *>(body.data()), body.size()));
}

} // namespace

std::string encodePng(std::span<const Colour> pixels, size_t width) {
  std::vector<Bytef> lines;
  for (size_t i = 0; i < pixels.size(); ++i) {
    if (i % width == 0)
      lines.push_back(0); // No filter.
    lines.insert(lines.end(), pixels[i].begin(), pixels[i].end());
  }
  uLongf size = compressBound(lines.size());
  std::string packed(size, 0);
  if (compress(reinterpret_cast<Bytef *>(packed.data()), &size, lines.data(), lines.size()) != Z_OK)
    throw std::bad_alloc();
  packed.resize(size);

  const std::string eightBitRgb{8, 2, 0, 0, 0};
  return "\x89PNG\r\n\x1a\n" +
         chunk("IHDR", bigEndian(width) + bigEndian(pixels.size() / width) + eightBitRgb) +
         chunk("IDAT", packed) + chunk("IEND", "");
}

} // namespace sparse_attn::tools

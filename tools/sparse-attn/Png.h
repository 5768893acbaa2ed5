#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

namespace sparse_attn::tools {

/// Red, green and blue.
using Colour = std::array<uint8_t, 3>;

/// The bytes of a PNG file. `pixels` runs along the rows, from the top.
std::string encodePng(std::span<const Colour> pixels, size_t width);

} // namespace sparse_attn::tools

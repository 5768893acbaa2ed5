#pragma once

#include <string_view>

namespace sparse_attn {

/// Starts the first line of each kernel in a plan's source. A kernel needs nothing of the source
/// but its own lines and those before the first kernel, so it can be compiled alone.
inline constexpr std::string_view kernelMarker = "// Kernel: ";

} // namespace sparse_attn

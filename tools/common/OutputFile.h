#pragma once

#include <span>
#include <string>
#include <string_view>

namespace sparse_attn::tools {

/// Throws Failure if `writeOutputFile` is bound to fail, so that a long run does not end in vain.
void requireWritable(const std::string &path);

/// Writes the pieces one after another. A file appears whole or not at all; a device or a pipe is
/// written in place. Throws Failure.
void writeOutputFile(const std::string &path, std::span<const std::string_view> pieces);

} // namespace sparse_attn::tools

#pragma once

#include <string>
#include <string_view>

namespace sparse_attn {

/// Makes text safe for MLIR's parser, which recurses without limit: refuses binary data, deep
/// nesting, aliases and affine maps, none of which a program needs. Returns the text without its
/// byte order mark. Throws Failure.
std::string_view screenSource(std::string_view text, const std::string &fileName);

} // namespace sparse_attn

#pragma once

#include <string_view>

namespace sparse_attn {

/// The answer to a program or a call that asks for it.
inline constexpr std::string_view noDropout =
    "there is no dropout of attention probabilities, since a backward computes them again and "
    "keeps no random state; apply dropout to the output";

} // namespace sparse_attn

#pragma once

#include "support/Plan.h"

namespace sparse_attn {

std::string planToJson(const Plan &plan);
/// Throws Failure for anything but a plan of this Plan::formatVersion.
Plan planFromJson(std::string_view text);

} // namespace sparse_attn

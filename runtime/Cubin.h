#pragma once

#include <string_view>

namespace sparse_attn {

/// Whether a cubin's code holds `LDGSTS [R+UR], desc[UR]`. ptxas 13.0 makes that of some cp.async
/// with a cache hint, leaving both uniform registers unset, and the GPU refuses the instruction.
bool hasMiscompiledCopy(std::string_view cubin);

} // namespace sparse_attn

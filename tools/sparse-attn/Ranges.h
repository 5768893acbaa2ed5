#pragma once

#include "tools/common/Job.h"

namespace sparse_attn::tools {

Option rangeOption();

/// The variants of the job's program that the problems within `--range` need.
std::vector<Specialization> variantsOf(const Job &job, const Arguments &arguments,
                                       const std::string &arch);

} // namespace sparse_attn::tools

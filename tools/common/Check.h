#pragma once

#include "tools/common/Job.h"

#include <cstdio>

namespace sparse_attn::tools {

/// Compares a job's outputs with the f64 reference, on all rows or on a sample, and prints a line
/// for each. Throws if any is wrong.
void checkOutputs(const Job &job, std::FILE *report = stdout);

} // namespace sparse_attn::tools

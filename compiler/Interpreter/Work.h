#pragma once

#include "compiler/Compiler.h"

namespace sparse_attn {

/// The floating-point operations of the pairs that the patterns keep: `2 * (D + Dv)` for each key
/// of each head of each query. Exact for a small problem, and from evenly spread rows otherwise.
double estimateOperations(const ParsedProgram &program, const HostProblem &problem);

} // namespace sparse_attn

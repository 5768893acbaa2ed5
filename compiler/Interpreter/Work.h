#pragma once

#include "compiler/Compiler.h"

namespace sparse_attn {

/// The floating-point operations of the pairs that the patterns keep: `2 * (D + Dv)` for each key
/// of each head of each query, and `2 * D` for each such pair of a score that is a candidate or is
/// returned. A backward takes `2 * (3 * D + 2 * Dv)`. Exact for a small problem, and from evenly
/// spread rows otherwise.
double estimateOperations(const ParsedProgram &program, const HostProblem &problem);

/// The same for the sums over all rows that any one row of an output needs, as that of a weight's
/// gradient does.
double estimateOperationsOfTotals(const ParsedProgram &program, const HostProblem &problem,
                                  size_t output);

/// At most how many products the interpreter takes for one row of all outputs.
double estimateRowCost(const ParsedProgram &program, const HostProblem &problem);

/// The memory of the results that the interpreter computes in full, such as pooled keys.
double estimateKeptBytes(const ParsedProgram &program, const HostProblem &problem);

} // namespace sparse_attn

#pragma once

#include "compiler/Tiling/Views/Sizes.h"

namespace sparse_attn::tile {

/// Adds kernels that write the elements of outputs that are no request's: 0, or -inf for a
/// log-sum-exp, or -1 for an index.
void buildPadding(Builder &b, ir::ProgramOp program, const RequestSizes &sizes);

} // namespace sparse_attn::tile

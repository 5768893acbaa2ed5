#pragma once

#include "dialect/Tile/Ops.h"

namespace sparse_attn::tile {

/// What holds for every op and value in a kernel, and what the passes rely on: sane types, known
/// control flow, and memory and barriers that can be traced to the op that made them. It runs
/// before the ops' own verifiers.
mlir::LogicalResult verifyContents(KernelOp kernel);

} // namespace sparse_attn::tile

#pragma once

#include "codegen/Distribute/Thread.h"

namespace sparse_attn::tile {

/// Says whether `op` was a `tile.unpack`.
bool lowerUnpack(Thread &t, mlir::Operation *op);

} // namespace sparse_attn::tile

#pragma once

#include "dialect/Tile/Ops.h"

namespace sparse_attn::tile {

/// On a kernel for sm_90a: it is launched while the one before it still runs, and waits for that
/// one's end before it touches global memory.
constexpr llvm::StringLiteral earlyStartAttrName = "tile.early_start";

inline bool startsEarly(mlir::Operation *kernel) {
  return kernel && kernel->hasAttr(earlyStartAttrName);
}

} // namespace sparse_attn::tile

#pragma once

#include "dialect/Tile/Ops.h"

#include <mlir/Pass/Pass.h>

namespace sparse_attn::tile {
#define GEN_PASS_DECL
#include "compiler/TilePasses.h.inc"

/// On an attend: its ScheduleAttr.
constexpr llvm::StringLiteral scheduleAttrName = "tile.schedule";
} // namespace sparse_attn::tile

#pragma once

#include <mlir/IR/BuiltinOps.h>
#include <mlir/Pass/Pass.h>

namespace sparse_attn::tile {
#define GEN_PASS_DECL
#include "codegen/Passes.h.inc"
} // namespace sparse_attn::tile

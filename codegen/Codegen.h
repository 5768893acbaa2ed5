#pragma once

#include "support/Plan.h"

#include <mlir/IR/BuiltinOps.h>

namespace sparse_attn::tile {

/// The stages, temporaries and guards of a module of distributed kernels.
Plan describeLaunches(mlir::ModuleOp module);

/// Prints a module in EmitC as self-contained CUDA C++.
mlir::FailureOr<std::string> printCuda(mlir::ModuleOp module);

} // namespace sparse_attn::tile

#pragma once

#include "support/Signature.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

// The passes on the sparse_attn dialect. Each runs on a module or on a program.
namespace sparse_attn {

#define GEN_PASS_DECL
#include "compiler/Passes.h.inc"

std::unique_ptr<mlir::Pass> createSpecializePass(const Specialization &specialization);

void registerPasses();

} // namespace sparse_attn

#pragma once

#include "support/Signature.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace sparse_attn {
/// Lets an attribute hold an expression.
inline llvm::hash_code hash_value(const Expr &expr) { // NOLINT(readability-identifier-naming)
  return llvm::hash_value(expr.str());
}
} // namespace sparse_attn

#include "dialect/SparseAttn/Dialect.h.inc"
#include "dialect/SparseAttn/Enums.h.inc"

#define GET_TYPEDEF_CLASSES
#include "dialect/SparseAttn/Types.h.inc"

#define GET_ATTRDEF_CLASSES
#include "dialect/SparseAttn/Attributes.h.inc"

#include "dialect/SparseAttn/Interfaces.h.inc"

#define GET_OP_CLASSES
#include "dialect/SparseAttn/Ops.h.inc"

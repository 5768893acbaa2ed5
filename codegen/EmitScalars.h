#pragma once

#include <mlir/IR/Builders.h>

namespace sparse_attn::tile {

/// Builds the EmitC for an `arith` or `math` op from its converted operands. Null if there is none.
mlir::Value emitScalar(mlir::ImplicitLocOpBuilder &b, mlir::Operation *op,
                       mlir::ValueRange operands);

/// A call of `callee`; `result` may be null.
mlir::Value emitCall(mlir::ImplicitLocOpBuilder &b, mlir::Type result, llvm::StringRef callee,
                     mlir::ValueRange operands);

} // namespace sparse_attn::tile

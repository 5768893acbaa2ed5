#pragma once

#include "compiler/Interpreter/Environment.h"

#include "llvm/ADT/SetVector.h"

// What the interpreter spends on a query, in products. It decides how many are sampled.
namespace sparse_attn::interpreter {

/// The values themselves, and all that they are computed from.
llvm::SetVector<mlir::Value> dependenciesOf(mlir::ValueRange values);

/// Takes every attend as dense. A mask is asked about `keys` keys.
double costOfRow(const Environment &environment, mlir::ValueRange values, int64_t keys);

/// For how many queries a few seconds suffice to find the keys of a pattern, which may be null.
int64_t affordableQueries(const Environment &environment, mlir::Value pattern, int64_t keys);

} // namespace sparse_attn::interpreter

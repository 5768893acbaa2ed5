#pragma once

#include "dialect/SparseAttn/Ops.h"

// Few queries fill a GPU only if several blocks share the keys of each.
namespace sparse_attn::ir {

/// On an attend of a specialised program whose kernel can split keys: `expectedKeys`.
constexpr llvm::StringLiteral splitKeysAttrName = "split_keys";

/// About how many keys a query reads at most. Only speed depends on it.
Expr expectedKeys(AttendOp attend);

/// Whether the attend's keys are a cache, in which one request may be far longer than the others.
bool balancesKeys(mlir::Operation *attend);

/// 1 if splitting may pay. How many pieces there are is decided at launch, or on the device.
Expr splitKeysBucket(AttendOp attend);

} // namespace sparse_attn::ir

#pragma once

#include "dialect/SparseAttn/Ops.h"

// A selection's bitmap grows with queries times keys, so a backward may use only a short one.
namespace sparse_attn::ir {

/// On an `attend_grad` of a specialised program, if the bucket is 1.
constexpr llvm::StringLiteral longBitmapsAttrName = "long_bitmaps";

/// 1 if the bitmap of a selection that the pattern expands is larger than the queries in f32.
Expr longBitmapsBucket(AttendGradOp op);

} // namespace sparse_attn::ir

#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace sparse_attn::tile {

/// Makes the sums of sequential kernels independent of the order of their terms.
///
/// Each stage that has a `tile.add` or a `tile.scatter` runs twice, into words of its own (see
/// FixedSums.h), and a last kernel adds their values to the f32 sums. So all else that the stage
/// writes must come out the same the second time, and the stage must not read those sums.
void orderSums(mlir::ModuleOp module);

} // namespace sparse_attn::tile

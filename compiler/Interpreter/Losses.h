#pragma once

#include "compiler/Interpreter/Patterns.h"
#include "dialect/SparseAttn/Losses.h"

namespace sparse_attn::interpreter {

/// Of a divergence's pattern. The groups of its scores serve as heads.
Pattern::Sizes sizesOf(const ir::Divergence &divergence, const Environment &environment);

Step makeDivergence(const ir::Divergence &divergence, RowProgram &rows);
Step makeListPools(ir::ListPoolsOp op, RowProgram &rows);
Step makeScoreGradient(ir::ScoreGradOp op, mlir::OpResult result, RowProgram &rows);

} // namespace sparse_attn::interpreter

#pragma once

#include "dialect/SparseAttn/Ops.h"

namespace sparse_attn::gradients {

/// Drops the arguments of the program's body that are not needed, but for the last `always`, and
/// declares the others. `inputs` has an entry for each.
///
/// An input is also needed if it alone binds a dimension that is in use. Dimensions that nothing
/// binds go, with the requirements and defaults that name them. All parameters stay, so that one
/// set of them serves the forward and the backward.
void declareWhatIsUsed(ir::ProgramOp program, llvm::ArrayRef<ir::InputAttr> inputs, size_t always);

} // namespace sparse_attn::gradients

#pragma once

#include "dialect/SparseAttn/Ops.h"

namespace sparse_attn::views {

/// Lets a program with views run on a batch of one, which is the request `ir::requestName`. Its
/// regions still see that request's number, and its expressions the real batch size.
void singleOutRequest(ir::ProgramOp program);

} // namespace sparse_attn::views

#pragma once

#include "codegen/Distribute/Box.h"

namespace sparse_attn::tile {

/// Dequantises one piece of a row of a tensor with fields, and writes it to shared memory at `to`.
/// `row`, `column` and `gathered` are as for Box::rowAt.
void copyDecoded(Thread &t, const Box &box, Val row, Val column, bool gathered, Val to);

} // namespace sparse_attn::tile

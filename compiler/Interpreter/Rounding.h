#pragma once

#include "support/ElementType.h"

#include <span>

// The slack of a value bounds how far a right kernel's may lie from the interpreter's. Only what
// leads to a selection has any, and only in a check: it says which choices rounding leaves open.
namespace sparse_attn::interpreter {

/// The relative error of one operation in f32.
constexpr double f32Error = 0x1p-24;

/// Rounds `values` to `type`. `slack` may be empty. It becomes 0 where all that lies within it
/// rounds the same way, and the distance to the other result where not.
void roundLine(ElementType type, std::span<double> values, std::span<double> slack);

/// Replaces a query head or a key by its e4m3 codes times their scale, with `slack` as above.
void roundLineToFp8(std::span<double> values, std::span<double> slack);

} // namespace sparse_attn::interpreter

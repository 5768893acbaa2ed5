#pragma once

#include "compiler/Compiler.h"
#include "runtime/Binding.h"
#include "runtime/CudaDevice.h"

namespace sparse_attn::tools {

/// The median time, in microseconds, for which a warm call of the C API holds the host's thread.
/// `problem` has addresses on `gpu`.
double measureHostTime(const ParsedProgram &program, const Problem &problem, CudaDevice &gpu);

} // namespace sparse_attn::tools

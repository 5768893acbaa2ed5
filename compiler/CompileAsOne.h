#pragma once

#include "compiler/Compiler.h"

namespace sparse_attn {

struct SpecializedProgram {
  const ParsedProgram *program;
  Specialization specialization;
};

/// The kernels of one or more programs for one architecture, in order, in one source. The plan is
/// for people, and cannot be launched.
Plan compileAsOne(std::span<const SpecializedProgram> programs, const StageObserver &observer = {});

} // namespace sparse_attn

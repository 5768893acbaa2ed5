#pragma once

#include "compiler/Compiler.h"

namespace sparse_attn {

/// A file of programs/, embedded in the library. Both strings end in a zero byte.
struct BuiltinProgram {
  std::string_view name;
  std::string_view text;
};

/// In alphabetical order.
std::span<const BuiltinProgram> builtinPrograms();

ParsedProgram loadBuiltinProgram(std::string_view name);
/// Also gives the bundle's kernels to the process's cache.
ParsedProgram loadBundle(std::string_view content, const std::string &name);
/// IR, or a bundle.
ParsedProgram loadProgramFile(const std::string &path);
/// A built-in program if there is one of this name, else a file.
ParsedProgram loadProgram(const std::string &nameOrPath);

} // namespace sparse_attn

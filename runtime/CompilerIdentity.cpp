#include <string_view>

namespace sparse_attn {

// Declared in Jit.h. This file is compiled again after every change to the compiler, so it includes
// as little as it can.
std::string_view compilerIdentity() { // NOLINT(misc-use-internal-linkage)
  return
#include "runtime/CompilerIdentity.inc"
      ;
}

} // namespace sparse_attn

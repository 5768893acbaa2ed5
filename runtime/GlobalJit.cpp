#include "runtime/Jit.h"

namespace sparse_attn {

Jit &Jit::global() {
  // Never destroyed: other threads may still launch while the process exits.
  static auto *const jit = new Jit({std::string(compilerIdentity()), compileProgram,
                                    [] { return nvrtcInfo().identity; }, compileWithNvrtc});
  return *jit;
}

} // namespace sparse_attn

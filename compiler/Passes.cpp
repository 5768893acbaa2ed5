#include "compiler/Passes.h"

namespace sparse_attn {
namespace generated {
#define GEN_PASS_REGISTRATION
#include "compiler/Passes.h.inc"
} // namespace generated

void registerPasses() { generated::registerPasses(); }

} // namespace sparse_attn

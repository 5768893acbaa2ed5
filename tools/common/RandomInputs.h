#pragma once

#include "support/Signature.h"
#include "tools/common/HostTensor.h"

namespace sparse_attn::tools {

/// Fills a tensor with values that mean something to the ops that read it. They depend
/// on the tensor's name, type and shape alone, not on the run or the number of cores. `limit` is
/// the value of Signature::Tensor::contentLimit.
void fillRandom(const HostTensor &tensor, Signature::Content content, int64_t limit,
                int64_t total = 0);

} // namespace sparse_attn::tools

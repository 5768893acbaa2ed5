#pragma once

#include "bindings/onnxruntime/Inputs.h"
#include "bindings/onnxruntime/Memory.h"

namespace sparse_attn::ort {

/// Reads the lengths, lists and positions on the host, and refuses the first that kernels would
/// skip or clamp, with onnxruntime's code for it.
void checkStrictly(const Inputs &inputs, const Attributes &attributes, Memory &memory);

} // namespace sparse_attn::ort

#pragma once

#include "bindings/onnxruntime/Attributes.h"

namespace sparse_attn::ort {

void inferShapes(OrtShapeInferContext *context);

/// Refuses what `inferShapes` does, since onnxruntime may drop the status of shape inference.
void checkDeclaredQuery(const OrtKernelInfo *info, const Heads &heads);

} // namespace sparse_attn::ort

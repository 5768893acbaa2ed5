#pragma once

#include "compiler/Compiler.h"

// Training as the runtime sees it: two more programs. Functions throw Failure.
namespace sparse_attn {

/// The order of the names does not matter.
struct GradientRequest {
  /// The inputs whose gradients are wanted. Empty for all that a gradient reaches.
  std::vector<std::string> inputs;
  /// The outputs on which a gradient arrives. Empty for `out`, or else the first float output.
  std::vector<std::string> outputs;
};

struct TrainingPrograms {
  /// The program, with further outputs `saved_*`.
  ParsedProgram forward;
  /// Reads the inputs and outputs of `forward` that it needs, and `d_OUTPUT`. Writes `d_INPUT`.
  ParsedProgram backward;
};

TrainingPrograms differentiate(const ParsedProgram &program, const GradientRequest &request);

/// For each input, whether a gradient flows to it from these outputs.
std::vector<bool> traceGradients(const ParsedProgram &program,
                                 const std::vector<std::string> &outputs);

inline std::string gradientName(std::string_view tensor) { return "d_" + std::string(tensor); }

} // namespace sparse_attn

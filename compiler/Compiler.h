#pragma once

#include "support/Plan.h"
#include "support/TensorView.h"

#include <functional>
#include <span>

// The compiler as the runtime sees it: no MLIR types. All functions are thread-safe and throw
// Failure, with diagnostics as `file:line:column: error: ...`.
namespace sparse_attn {

/// A program that parsed and verified.
struct ParsedProgram {
  std::string fileName;
  std::string text;
  /// Printed again without comments or locations: what cache keys are made of.
  std::string canonicalText;
  Signature signature;
};

ParsedProgram parseProgram(std::string text, std::string fileName);

/// The program over the storage that `views` names, such as "queries=ragged,keys=paged,append".
ParsedProgram withViews(const ParsedProgram &program, std::string_view views);

/// Receives the IR after each pass. The stage named "tile" is the finished tile program.
using StageObserver = std::function<void(std::string_view stage, std::string_view ir)>;

Plan compileProgram(const ParsedProgram &program, const Specialization &specialization,
                    const StageObserver &observer = {});

/// A problem for the reference interpreter, already checked against the signature.
struct HostProblem {
  /// Every dimension and parameter.
  Bindings symbols;
  /// Host memory, in the signature's order.
  std::span<const TensorView> inputs;
};

/// Computes in f64, on all cores, and rounds once into `outputs`.
void interpret(const ParsedProgram &program, const HostProblem &problem,
               std::span<const TensorView> outputs);

} // namespace sparse_attn

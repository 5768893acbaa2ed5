#pragma once

#include "compiler/Compiler.h"
#include "runtime/Binding.h"
#include "tools/common/CommandLine.h"
#include "tools/common/Safetensors.h"

namespace sparse_attn::tools {

/// `options`, after those that state a problem.
std::vector<Option> withProblemOptions(const std::vector<Option> &options);

/// The program and the problem that a command line names.
class Job {
public:
  /// Checks one against the other. Reads no more of an input file than its header.
  explicit Job(const Arguments &arguments);
  /// Random inputs.
  Job(ParsedProgram program, const Bindings &dimensions);

  /// Reads or generates the inputs, and makes poisoned outputs. Refuses unless the host has room
  /// for so many copies of them.
  void load(int copies = 1);
  /// Instead of `load`: only the inputs marked, and no outputs.
  void loadInputs(const std::vector<bool> &wanted);

  const ParsedProgram &program() const { return parsed; }
  /// Once loaded, it holds the addresses of the tensors below.
  const Problem &problem() const { return bound; }
  HostProblem hostProblem() const { return {bound.symbols, bound.inputs}; }
  std::span<const HostTensor> inputs() const { return inputTensors; }
  std::span<const HostTensor> outputs() const { return outputTensors; }

  /// One line: the program's name, the float type, and every dimension and parameter.
  std::string describe() const;

private:
  HostTensor loadInput(size_t number);

  ParsedProgram parsed;
  Problem bound;
  std::optional<SafetensorsReader> file;
  std::vector<HostTensor> inputTensors;
  std::vector<HostTensor> outputTensors;
};

} // namespace sparse_attn::tools

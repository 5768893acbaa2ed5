#pragma once

#include "compiler/Compiler.h"
#include "runtime/Binding.h"
#include "tests/simulator/Simulator.h"

#include <list>

namespace sparse_attn::simulator {

constexpr ElementType bf16 = ElementType::BF16;

/// One call of a program through the runtime's launcher, on tensors with any strides.
class Call {
public:
  /// Of a built-in program.
  Call(std::string_view program, const Options &options);
  Call(ParsedProgram program, const Options &options);

  Bindings parameters;

  /// Adds an input of zeros that is contiguous unless `strides` are given. The kernels may touch
  /// only its first to its last element, and the host `margin` elements more on both sides. Pages
  /// that nobody touches cost nothing.
  TensorView input(std::string name, ElementType type, const std::vector<int64_t> &sizes,
                   const std::vector<int64_t> &strides = {}, int64_t margin = 0);

  Specialization specialization() const;
  Plan compile() const { return compileProgram(program, specialization()); }
  /// Returns the elements of `out`.
  std::vector<double> run(const Plan &plan) { return runForAll(plan).front(); }
  /// The same, from the reference interpreter.
  std::vector<double> reference();
  /// Returns the elements of each output.
  std::vector<std::vector<double>> runForAll(const Plan &plan);
  /// The elements that the last run of `plan` left in one of its temporaries.
  std::vector<double> temporary(const Plan &plan, std::string_view name) const;

private:
  Problem bind() const;
  Problem bindWithOutputs();

  ParsedProgram program;
  Simulator device;
  std::list<std::string> names;
  std::vector<NamedTensor> inputs;
  std::vector<std::shared_ptr<void>> memory;
  std::shared_ptr<void> workspace;
};

/// Sets each element to `value(index)`.
void fill(const TensorView &tensor, const std::function<double(std::span<const int64_t>)> &value);
/// Seeded values between -1 and 1, which do not depend on the strides.
void fillNoise(const TensorView &tensor, unsigned seed);
/// Whether the relative L2 error is within the tolerance for bf16. False for NaN.
bool agrees(std::span<const double> got, std::span<const double> expected);

} // namespace sparse_attn::simulator

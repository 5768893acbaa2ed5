#pragma once

#include "runtime/Binding.h"
#include "runtime/Device.h"
#include "runtime/LaunchRecipe.h"
#include "runtime/RecentMaps.h"

namespace sparse_attn {

/// Where a launch happens.
struct LaunchTarget {
  Device &device;
  /// What `device` loaded for the plan.
  const LoadedKernels &kernels;
  void *workspace = nullptr;
  size_t workspaceBytes = 0;
  void *stream = nullptr;
};

/// A plan with its expressions evaluated for one problem, so that only addresses remain to fill in.
/// It is immutable, and keeps no reference to the plan or the problem.
class Launch {
public:
  static constexpr size_t workspaceAlignment = 256;

  /// Throws Failure if a guard fails, or a grid or an argument is out of range.
  Launch(const Signature &signature, const Plan &plan, const Problem &problem, int multiprocessors);
  /// The same, but sooner, for a plan that serves many problems.
  Launch(std::shared_ptr<const LaunchRecipe> recipe, const Problem &problem, int multiprocessors);

  size_t workspaceBytes() const { return workspaceSize; }

  /// Queues the kernels. The tensors are the problem's, at any addresses that leave each in its
  /// alignment class. Allocates no device memory.
  void run(const LaunchTarget &target, std::span<const TensorView> inputs,
           std::span<const TensorView> outputs) const;

private:
  class Builder;
  class Queue;
  using Kernel = LaunchRecipe::Kernel;

  struct Temporary {
    TensorView view;
    size_t offset = 0;
    size_t bytes = 0;
  };

  void checkWorkspace(const LaunchTarget &target) const;
  const TensorView &tensorAt(size_t index, std::span<const TensorView> inputs,
                             std::span<const TensorView> outputs) const;
  void runKernel(const Kernel &kernel, const uint64_t *values, const LaunchTarget &target,
                 std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                 Queue &queue) const;

  std::shared_ptr<const LaunchRecipe> recipe;
  std::vector<Temporary> temporaries;
  /// The kernels' structs, with all that is the same in each launch.
  std::vector<std::byte> arguments;
  /// Of each stage.
  std::vector<size_t> rounds;
  /// For each launch of a kernel, in order: the number of blocks, then the bits of each round
  /// field.
  std::vector<uint64_t> roundValues;
  size_t workspaceSize = 0;
  uint64_t mapOwner = RecentMaps::newOwner();
};

} // namespace sparse_attn

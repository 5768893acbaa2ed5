#pragma once

#include "support/Signature.h"

namespace sparse_attn {

/// Everything needed to launch a specialised program, without MLIR. Expressions may use the
/// program's dimensions and parameters and the two names below.
struct Plan {
  static constexpr int formatVersion = 2;
  /// The device's number of multiprocessors.
  static constexpr std::string_view multiprocessors = "_sms";
  /// Counts the rounds of a stage from 0.
  static constexpr std::string_view round = "_round";

  /// A field of the one struct that a kernel takes.
  struct Argument {
    enum class Kind {
      Address, ///< 8 bytes: where `tensor` starts.
      Stride,  ///< 8 bytes: the stride of `axis` of `tensor`, in bytes; 0 if its size is at most 1.
      Int32,   ///< 4 bytes: `value`. Out of range is a refusal.
      Int64,   ///< 8 bytes: `value`.
      Float32, ///< 4 bytes: `value`, rounded.
      /// 128 bytes: a tiled TMA descriptor of `tensor` with `box` (outermost axis first), 128-byte
      /// swizzle, zero fill. An empty tensor is described with sizes of 1 at a readable address.
      TensorMap,
    };
    Kind kind = Kind::Int32;
    int offset = 0;
    /// An input, an output or a temporary.
    std::string tensor;
    int axis = 0;
    Expr value;
    std::vector<int> box;
    /// If not empty, axis `i` of the described tensor is axis `axes[i]` of `tensor`. The last axis
    /// stays last.
    std::vector<int> axes;
    /// If not empty, the start of the last axis is read as a matrix of this shape, before `axes`.
    std::vector<int> matrix;
    /// If not negative, the map is one of SlidingMap.h, and this one of `axes` is as long as the
    /// box. `axes` may then leave some out. The two axes of the offset come before them, and `box`
    /// has a side for each.
    int slidingAxis = -1;
  };

  struct Kernel {
    std::string name;
    /// Names the schedule, for people.
    std::string schedule;
    /// A spill or serialised wgmma in this kernel is a fault of the compiler.
    bool tuned = false;
    int threads = 0;
    int sharedBytes = 0;
    /// gridDim.x. A kernel with no blocks is not launched.
    Expr blocks;
    int argumentBytes = 0;
    std::vector<Argument> arguments;
    /// Temporaries that are set to zero before each launch.
    std::vector<std::string> clears;
    /// It may start before the kernel before it ends, and then waits for that itself.
    bool startsEarly = false;
  };

  /// Kernels that run in order, `rounds` times over, which bounds the size of their temporaries.
  struct Stage {
    Expr rounds = 1;
    std::vector<Kernel> kernels;
  };

  /// A contiguous tensor in the caller's workspace, aligned to 256 bytes. Its name starts with `_`.
  struct Temporary {
    std::string name;
    ElementType type = ElementType::I32;
    std::vector<Expr> shape;
  };

  Specialization specialization;
  /// Limits of these kernels beyond the signature's requirements.
  std::vector<Signature::Requirement> guards;
  std::vector<Temporary> temporaries;
  std::vector<Stage> stages;
  /// Self-contained CUDA C++ with all the kernels.
  std::string source;
  /// Why a faster schedule was not used.
  std::vector<std::string> remarks;
};

} // namespace sparse_attn

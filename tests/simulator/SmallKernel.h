#pragma once

#include "runtime/Device.h"

#include <cstring>

namespace sparse_attn::simulator {

/// A kernel that a test writes out. Its body sees the addresses `in` and `out`, the tensor map
/// `args.map`, `thread`, `lane`, `warp` and `shared`, and these functions of a word's index:
/// `input(i)`, `output(i, value)`, and `fillShared(words)`, in which the whole block copies the
/// start of `in` to shared memory.
struct SmallKernel {
  std::string body;
  int threads = 32;
  int blocks = 1;
  int sharedBytes = 1024;
  std::vector<int32_t> input = {};
  /// What `out` holds at the start.
  std::vector<int32_t> output = {};
  /// With a box, `args.map` describes this tensor, at `in` or at `out`.
  TensorView tensor = {};
  std::vector<int> box = {};
  bool tensorIsOutput = false;

  /// Returns what `out` holds at the end. Only a GPU needs the device header.
  std::vector<int32_t> run(Device &device, const std::string &deviceHeader = "") const;
};

/// The same bytes, as another type.
template <typename To, typename From>
std::vector<To> bytesAs(const std::vector<From> &from) {
  std::vector<To> to(from.size() * sizeof(From) / sizeof(To));
  std::memcpy(to.data(), from.data(), to.size() * sizeof(To));
  return to;
}

} // namespace sparse_attn::simulator

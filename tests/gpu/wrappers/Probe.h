#pragma once

#include "codegen/DeviceHeader.h"
#include "tests/simulator/SmallKernel.h"
#include "tests/unit/Catch.h"

#include <numeric>

// A probe runs one wrapper alone and compares with values computed plainly. The same probe runs on
// the simulator and on a GPU, which is what ties the simulator to the hardware.
namespace sparse_attn::probes {

using simulator::bytesAs;
using simulator::SmallKernel;
using Words = std::vector<int32_t>;

class Target {
public:
  /// Without a suitable GPU, says why and exits with ctest's status for a skipped test.
  Target(bool gpu, bool hopper);
  Words run(const SmallKernel &kernel, const std::set<WgmmaForm> &forms = {}) const;

private:
  std::shared_ptr<Device> device;
  bool hopper;
};

/// first, first + 1, ...
template <typename T>
std::vector<T> counting(size_t count, T first = 0) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

/// Where the 128-byte swizzle puts a 16-bit element of a slab of 64 columns, in elements.
inline int swizzled(int row, int column) {
  return row * 64 + ((column / 8) ^ (row % 8)) * 8 + column % 8;
}

} // namespace sparse_attn::probes

#define DEFINE_PROBE(function, hopper, gpuTag)                                                     \
  static void function(const Target &target);                                                      \
  TEST_CASE(#function " on the simulator", "[simulator]") { function(Target(false, hopper)); }     \
  TEST_CASE(#function " on a GPU", gpuTag) { function(Target(true, hopper)); }                     \
  static void function(const Target &target)
#define PROBE(function) DEFINE_PROBE(function, false, "[gpu]")
#define HOPPER_PROBE(function) DEFINE_PROBE(function, true, "[hopper]")

#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace sparse_attn::simulator {

/// When asynchronous work finishes, within what the hardware allows.
enum class Timing { Early, Late, Random };

inline const char *nameOf(Timing timing) {
  return std::array{"early", "late", "random"}[static_cast<int>(timing)];
}

struct Options {
  std::string arch = "sm_90a";
  /// Few, so that a persistent kernel takes several items even in a small problem.
  int multiprocessors = 2;
  Timing timing = Timing::Late;
  /// Decides the order of blocks, warps and lanes, the elected lane, and random timing.
  uint64_t seed = 0;
  /// Whether shared-memory accesses that nothing orders are a fault, whatever their outcome.
  bool checkRaces = true;
  /// Whether atomic sums of floats are kept so wide that their order does not show, and land when
  /// the launch ends.
  bool widensSums = false;
};

} // namespace sparse_attn::simulator

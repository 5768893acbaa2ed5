#pragma once

#include "tests/simulator/engine/Scheduler.h"
#include "tests/simulator/engine/SharedMemory.h"
#include "tests/simulator/kernel/Instructions.h"

#include <deque>
#include <list>

namespace sparse_attn::simulator {

/// The wgmmas that one warp has in flight. The four warps of a warpgroup do not wait for each
/// other: each computes its own 16 rows, and reads those rows of A and all of B.
class WgmmaQueue {
public:
  using Lanes = std::array<WgmmaOperands, warpSize>;

  void fence() { fenced = true; }
  /// Checks the operands, records `read` on those in shared memory, and poisons the accumulators.
  void issue(const Lanes &lanes, SharedMemory &shared, const Access &read, const Knowledge &known);
  void commit();
  /// Computes the first `upTo` wgmmas ever issued. The registers learn nothing before a wait.
  void execute(size_t upTo, SharedMemory &shared);
  /// Retires all but the last `pending` groups, and returns the last retired.
  uint32_t wait(int pending, SharedMemory &shared);

  /// The group that the next wgmma joins. Groups count from 1.
  uint32_t openGroup() const { return committedGroups + 1; }
  size_t issued() const { return retired + products.size(); }
  bool idle() const { return products.empty(); }

private:
  /// Holds the value of accumulator registers while they are in flight.
  struct Accumulator {
    std::array<float *, warpSize> registers{};
    int n = 0;
    std::vector<float> values;
    uint32_t lastGroup = 0;
    int line = 0;
  };
  struct Product {
    WgmmaOperands operands{};
    int firstRow = 0;
    std::array<const int *, warpSize> aRegisters{};
    std::array<std::array<int, 4>, warpSize> aValues{};
    Accumulator *accumulator = nullptr;
    uint32_t group = 0;
    int line = 0;
  };

  Accumulator *findAccumulator(const WgmmaOperands &firstLane);
  Accumulator &takeRegisters(const Lanes &lanes);
  static void returnRegisters(const Accumulator &accumulator);

  std::deque<Product> products;
  std::list<Accumulator> accumulators;
  size_t executed = 0;
  size_t retired = 0;
  uint32_t committedGroups = 0;
  bool fenced = false;
};

} // namespace sparse_attn::simulator

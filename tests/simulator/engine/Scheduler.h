#pragma once

#include "tests/simulator/Options.h"

#include <boost/context/fiber.hpp>

#include <array>
#include <functional>
#include <optional>
#include <random>
#include <vector>

namespace sparse_attn::simulator {

constexpr int warpSize = 32;

/// The threads that wait for one thing.
using Waiters = std::vector<int>;

/// Runs the threads of one block as fibers, and finishes their asynchronous work.
class Scheduler {
public:
  /// `line` is where the running thread notes its place in the source.
  Scheduler(int threadCount, Timing timing, uint64_t seed, int &line);

  /// Runs `body` in every thread. Throws Failure on a fault or a deadlock.
  void run(const std::function<void()> &body);

  int thread() const { return current; }
  int warp() const { return current / warpSize; }
  int lane() const { return current % warpSize; }
  /// A seeded number below `limit`.
  size_t choose(size_t limit) { return random() % limit; }

  /// Suspends the running thread until `wake(waiters)`. `describe` is for a deadlock's report.
  void wait(Waiters &waiters, const std::function<std::string()> &describe);
  void wake(Waiters &waiters);

  /// Waits until all lanes have made this call from the same line. The last to come runs `perform`,
  /// which gets a function from a lane to that lane's `mine`, and may itself wait.
  template <typename Operands, typename Perform>
  void collective(const char *name, Operands &mine, Perform perform) {
    Warp &lanes = warps[warp()];
    lanes.operands[lane()] = &mine;
    if (!meet(name))
      return;
    perform([&](int lane) -> Operands & { return *static_cast<Operands *>(lanes.operands[lane]); });
    part();
  }
  template <typename Perform>
  void collective(const char *name, Perform perform) {
    int nothing = 0;
    collective(name, nothing, [&](auto) { perform(); });
  }

  /// Calls `finish` as the timing says: now, at a random time, or when all threads are stuck and
  /// `waiters` is not empty. Work without `waiters` is finished by its own wait at the latest.
  void later(const Waiters *waiters, std::function<void()> finish);

private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte *data) const;
  };
  struct Thread {
    boost::context::fiber fiber;
    int line = 0;
    const std::function<std::string()> *describeWait = nullptr;
  };
  struct Warp {
    uint32_t runnable = 0;
    uint32_t exited = 0;
    /// The lanes inside the collective `name`.
    uint32_t met = 0;
    const char *name = nullptr;
    int line = 0;
    std::array<void *, warpSize> operands{};
  };
  struct Work {
    const Waiters *waiters;
    std::function<void()> finish;
    int thread;
    int line;
  };

  void start(int thread, const std::function<void()> &body);
  void exitThread();
  void suspend();
  bool meet(const char *name);
  void part();
  std::optional<int> pickWarp();
  void runWarp(int warp);
  void finishWork(size_t index);
  bool finishAwaitedWork();
  std::string describeWarp(int warp) const;
  [[noreturn]] void reportDeadlock() const;

  Timing timing;
  std::mt19937_64 random;
  int &line;
  // Destroying a fiber unwinds its stack, so the stacks outlive the threads.
  std::unique_ptr<std::byte, Unmap> stacks;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<Work> work;
  boost::context::fiber mainLoop;
  int current = 0;
  std::optional<std::string> failure;
};

} // namespace sparse_attn::simulator

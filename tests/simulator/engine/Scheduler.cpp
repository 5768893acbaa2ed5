#include "tests/simulator/engine/Scheduler.h"

#include "tests/simulator/engine/Fault.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>

namespace sparse_attn::simulator {
namespace {

constexpr size_t stackBytes = size_t(1) << 20;
constexpr uint32_t allLanes = ~0U;

/// Lends a fiber a stack that the scheduler owns.
struct BorrowedStack {
  boost::context::stack_context stack;
  boost::context::stack_context allocate() const { return stack; }
  void deallocate(boost::context::stack_context &) const {}
};

std::string place(int thread, int line, const char *message) {
  return fmt::format("thread {} (warp {}), line {}: {}", thread, thread / warpSize, line, message);
}

} // namespace

void Scheduler::Unmap::operator()(std::byte *data) const { munmap(data, bytes); }

Scheduler::Scheduler(int threadCount, Timing timing, uint64_t seed, int &line)
    : timing(timing), random(seed), line(line), stacks(nullptr, {threadCount * stackBytes}),
      threads(threadCount), warps(threadCount / warpSize) {
  void *memory = mmap(nullptr, threadCount * stackBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED)
    fault("cannot reserve stacks for {} threads", threadCount);
  stacks.reset(static_cast<std::byte *>(memory));
  for (int thread = 0; thread < threadCount; ++thread)
    mprotect(stacks.get() + thread * stackBytes, getpagesize(), PROT_NONE);
}

void Scheduler::start(int thread, const std::function<void()> &body) {
  // Staggered, or the same variable of every thread would fall into one set of the host's cache.
  BorrowedStack borrowed;
  borrowed.stack.size = stackBytes - size_t(thread % 128) * 1280;
  borrowed.stack.sp = stacks.get() + thread * stackBytes + borrowed.stack.size;
  auto entry = [this, &body](boost::context::fiber &&caller) {
    mainLoop = std::move(caller);
    try {
      body();
      exitThread();
    } catch (const std::exception &error) {
      failure = place(current, line, error.what());
    }
    return std::move(mainLoop);
  };
  threads[thread] = {boost::context::fiber(std::allocator_arg, borrowed, entry)};
}

void Scheduler::exitThread() {
  Warp &lanes = warps[warp()];
  lanes.exited |= 1U << lane();
  if (lanes.met)
    fault("divergence: the thread exits while lanes {:#x} wait in {} at line {}", lanes.met,
          lanes.name, lanes.line);
}

void Scheduler::suspend() {
  threads[current].line = line;
  mainLoop = std::move(mainLoop).resume();
}

void Scheduler::wait(Waiters &waiters, const std::function<std::string()> &describe) {
  waiters.push_back(current);
  threads[current].describeWait = &describe;
  suspend();
  threads[current].describeWait = nullptr;
}

void Scheduler::wake(Waiters &waiters) {
  for (int thread : waiters)
    warps[thread / warpSize].runnable |= 1U << thread % warpSize;
  waiters.clear();
}

bool Scheduler::meet(const char *name) {
  Warp &lanes = warps[warp()];
  if (lanes.exited)
    fault("divergence: {} needs the whole warp, but lanes {:#x} have exited", name, lanes.exited);
  if (lanes.met &&
      (lanes.line != line || (lanes.name != name && std::string_view(lanes.name) != name)))
    fault("divergence: the thread is in {}, but lanes {:#x} are in {} at line {}", name, lanes.met,
          lanes.name, lanes.line);
  lanes.name = name;
  lanes.line = line;
  lanes.met |= 1U << lane();
  if (lanes.met == allLanes)
    return true;
  suspend();
  return false;
}

void Scheduler::part() {
  Warp &lanes = warps[warp()];
  lanes.met = 0;
  lanes.runnable = allLanes & ~(1U << lane());
}

void Scheduler::later(const Waiters *waiters, std::function<void()> finish) {
  if (timing == Timing::Early)
    finish();
  else if (timing == Timing::Random || waiters)
    work.push_back({waiters, std::move(finish), current, line});
}

void Scheduler::finishWork(size_t index) {
  std::swap(work[index], work.back());
  Work chosen = std::move(work.back());
  work.pop_back();
  try {
    chosen.finish();
  } catch (const Failure &error) {
    fault("{}", place(chosen.thread, chosen.line, error.what()));
  }
}

bool Scheduler::finishAwaitedWork() {
  size_t first = random();
  for (size_t step = 0; step < work.size(); ++step) {
    size_t index = (first % work.size() + step) % work.size();
    if (work[index].waiters && !work[index].waiters->empty()) {
      finishWork(index);
      return true;
    }
  }
  return false;
}

std::optional<int> Scheduler::pickWarp() {
  size_t first = choose(warps.size());
  for (size_t step = 0; step < warps.size(); ++step)
    if (size_t warp = (first + step) % warps.size(); warps[warp].runnable)
      return int(warp);
  return std::nullopt;
}

void Scheduler::runWarp(int warp) {
  size_t order = choose(warpSize);
  for (int step = 0; step < warpSize; ++step) {
    int lane = step ^ int(order);
    if (!(warps[warp].runnable >> lane & 1))
      continue;
    warps[warp].runnable &= ~(1U << lane);
    current = warp * warpSize + lane;
    Thread &thread = threads[current];
    line = thread.line;
    thread.fiber = std::move(thread.fiber).resume();
    if (failure)
      fault("{}", *failure);
  }
}

void Scheduler::run(const std::function<void()> &body) {
  work.clear();
  std::fill(warps.begin(), warps.end(), Warp{.runnable = allLanes});
  for (int thread = 0; thread < std::ssize(threads); ++thread)
    start(thread, body);

  // In some blocks the warps take short turns; in others each gets as far ahead as it can.
  const size_t longestTurn = size_t(16) << 4 * choose(4);
  for (;;) {
    std::optional<int> warp = pickWarp();
    if (!warp && !finishAwaitedWork())
      break;
    for (size_t turn = 1 + choose(longestTurn); warp && turn && warps[*warp].runnable; --turn) {
      runWarp(*warp);
      if (timing == Timing::Random && !work.empty() && choose(8) == 0)
        for (size_t count = 1 + choose(work.size()); count; --count)
          finishWork(choose(work.size()));
    }
  }
  if (std::any_of(warps.begin(), warps.end(), [](const Warp &w) { return w.exited != allLanes; }))
    reportDeadlock();
}

std::string Scheduler::describeWarp(int warp) const {
  const Warp &lanes = warps[warp];
  std::map<std::string, int> counts;
  for (int lane = 0; lane < warpSize; ++lane) {
    const Thread &thread = threads[warp * warpSize + lane];
    if (thread.describeWait) {
      // The last lane into a collective waits on behalf of all.
      counts[fmt::format("at line {} in {}", thread.line, (*thread.describeWait)())] +=
          lanes.met == allLanes ? warpSize : 1;
    } else if (lanes.exited >> lane & 1) {
      ++counts["exited"];
    } else if (lanes.met != allLanes) {
      ++counts[fmt::format("at line {} in {}, for the other lanes", lanes.line, lanes.name)];
    }
  }
  std::string text;
  for (const auto &[state, count] : counts)
    text += fmt::format("{}{} {} {}", text.empty() ? "" : "; ", count,
                        count == 1 ? "lane" : "lanes", state);
  return text;
}

void Scheduler::reportDeadlock() const {
  std::string report = "deadlock";
  for (int first = 0, last = 0; first < std::ssize(warps); first = ++last) {
    std::string state = describeWarp(first);
    while (last + 1 < std::ssize(warps) && describeWarp(last + 1) == state)
      ++last;
    report += first == last ? fmt::format("\n  warp {}: {}", first, state)
                            : fmt::format("\n  warps {}-{}: {}", first, last, state);
  }
  fault("{}", report);
}

} // namespace sparse_attn::simulator

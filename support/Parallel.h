#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <vector>

#include <sched.h>

namespace sparse_attn {

/// The cores that this process may run on, which in a container are fewer than the machine's.
inline int64_t usableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0)
    return CPU_COUNT(&cores);
  return std::max(1U, std::thread::hardware_concurrency());
}

/// Hands out each number below a count once, to whichever thread asks.
class WorkQueue {
public:
  explicit WorkQueue(int64_t count) : count(count) {}
  std::optional<int64_t> next() {
    int64_t item = taken.fetch_add(1, std::memory_order_relaxed);
    return item < count ? std::optional(item) : std::nullopt;
  }
  void cancel() { taken = count; }

private:
  int64_t count;
  std::atomic<int64_t> taken = 0;
};

/// Calls `worker(queue)` once on each core, this thread included, until `count` items are done.
/// The first exception cancels the rest of the queue, and is thrown again here.
template <typename Worker>
void onAllCores(int64_t count, const Worker &worker) {
  WorkQueue queue(count);
  std::exception_ptr failure;
  std::once_flag failed;
  auto work = [&] {
    try {
      worker(queue);
    } catch (...) {
      queue.cancel();
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int64_t others = std::min(count, usableCores()) - 1; others > 0; --others) {
      try {
        threads.emplace_back(work);
      } catch (const std::system_error &) {
        break; // The threads that did start share the work.
      }
    }
    work();
  }
  if (failure)
    std::rethrow_exception(failure);
}

} // namespace sparse_attn

#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace sparse_attn::simulator {

/// A vector clock: for each agent, the last of its epochs that is known to be over. An agent is
/// something whose accesses finish in order: a warp's ordinary instructions, its cp_async, its
/// wgmma groups, its TMA stores, or the TMA loads that complete on one mbarrier.
class Clock {
public:
  uint32_t operator[](size_t agent) const { return agent < epochs.size() ? epochs[agent] : 0; }

  void set(size_t agent, uint32_t epoch) {
    if (agent >= epochs.size())
      epochs.resize(agent + 1);
    epochs[agent] = epoch;
  }
  void raise(size_t agent, uint32_t epoch) { set(agent, std::max(epoch, (*this)[agent])); }
  void join(const Clock &other) {
    if (other.epochs.size() > epochs.size())
      epochs.resize(other.epochs.size());
    std::transform(other.epochs.begin(), other.epochs.end(), epochs.begin(), epochs.begin(),
                   [](uint32_t a, uint32_t b) { return std::max(a, b); });
  }

private:
  std::vector<uint32_t> epochs;
};

/// What a warp knows, and what a barrier passes on.
struct Knowledge {
  Clock finished;
  /// The part of `finished` that a fence_async_proxy has followed, in whichever warp.
  Clock fenced;

  void join(const Knowledge &other) {
    finished.join(other.finished);
    fenced.join(other.fenced);
  }
};

} // namespace sparse_attn::simulator

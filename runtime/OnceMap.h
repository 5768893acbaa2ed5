#pragma once

#include <map>
#include <mutex>
#include <optional>

namespace sparse_attn {

/// Makes the value of each key once. Threads that ask for one key wait for each other, and for
/// nobody else. If making a value throws, the next caller tries again.
template <typename Key, typename Value>
class OnceMap {
public:
  /// The reference lives as long as the map.
  template <typename Make>
  const Value &get(const Key &key, Make &&make) {
    Slot &slot = slotOf(key);
    const std::scoped_lock lock(slot.mutex);
    if (!slot.value)
      slot.value.emplace(make());
    return *slot.value;
  }

private:
  struct Slot {
    std::mutex mutex;
    std::optional<Value> value;
  };

  Slot &slotOf(const Key &key) {
    const std::scoped_lock lock(mutex);
    return slots[key];
  }

  std::mutex mutex;
  std::map<Key, Slot> slots;
};

} // namespace sparse_attn

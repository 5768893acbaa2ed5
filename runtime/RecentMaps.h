#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

namespace sparse_attn {

/// The tensor maps that one thread has lately encoded. A model's layers come back to the same
/// tensors at every step, and the driver is slow to encode.
class RecentMaps {
public:
  using Map = std::span<std::byte, 128>;

  /// All that a map depends on.
  struct Key {
    /// From `newOwner`. With `field`, it stands for the sizes, the strides and the box.
    uint64_t owner = 0;
    size_t field = 0;
    const void *device = nullptr;
    const void *address = nullptr;

    bool operator==(const Key &) const = default;
  };

  static uint64_t newOwner() {
    static std::atomic<uint64_t> owners = 0;
    return ++owners;
  }

  /// Fills `map`, with the help of `encode` unless it is known.
  template <typename Encode>
  void fill(const Key &key, Map map, Encode encode) {
    Entry &entry = entries[placeOf(key)];
    if (entry.key == key) {
      std::ranges::copy(entry.map, map.begin());
      return;
    }
    encode();
    entry.key = key;
    std::ranges::copy(map, entry.map.begin());
  }

private:
  static constexpr int placeBits = 10;

  struct Entry {
    Key key;
    std::array<std::byte, Map::extent> map{};
  };

  static size_t placeOf(const Key &key) {
    constexpr uint64_t golden = 0x9e3779b97f4a7c15;
    const uint64_t mixed = (key.owner * golden + key.field) * golden;
    return (mixed + reinterpret_cast<uintptr_t>(key.address)) * golden >> (64 - placeBits);
  }

  std::vector<Entry> entries = std::vector<Entry>(size_t{1} << placeBits);
};

} // namespace sparse_attn

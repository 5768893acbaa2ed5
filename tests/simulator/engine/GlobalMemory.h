#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

namespace sparse_attn::simulator {

/// The ranges of host memory that kernels may touch. A global address is a host address.
class GlobalMemory {
public:
  /// Ranges must not overlap.
  void add(const void *data, size_t bytes);
  void remove(const void *data);

  /// Faults unless the bytes lie in one range and the address is a multiple of `alignment`.
  std::byte *check(const char *access, uint64_t address, size_t bytes, size_t alignment = 1) const;

private:
  /// From the start of each range to its size.
  std::map<uint64_t, size_t> ranges;
};

} // namespace sparse_attn::simulator

#include "tests/simulator/engine/GlobalMemory.h"

#include "tests/simulator/engine/Fault.h"

namespace sparse_attn::simulator {

void GlobalMemory::add(const void *data, size_t bytes) {
  ranges[reinterpret_cast<uint64_t>(data)] = bytes;
}

void GlobalMemory::remove(const void *data) { ranges.erase(reinterpret_cast<uint64_t>(data)); }

std::byte *GlobalMemory::check(const char *access, uint64_t address, size_t bytes,
                               size_t alignment) const {
  if (address & (alignment - 1))
    fault("{} at global address {:#x} is not aligned to {} bytes", access, address, alignment);
  auto above = ranges.upper_bound(address);
  auto nearest = above;
  if (above != ranges.begin()) {
    auto below = std::prev(above);
    uint64_t offset = address - below->first;
    if (offset <= below->second && bytes <= below->second - offset)
      return reinterpret_cast<std::byte *>(address); // NOLINT(performance-no-int-to-ptr)
    if (above == ranges.end() || offset < below->second + (above->first - address))
      nearest = below;
  }
  std::string hint;
  if (nearest != ranges.end())
    hint = fmt::format(" (offset {} from the nearest, which has {} bytes)",
                       int64_t(address - nearest->first), nearest->second);
  fault("{} of {} bytes at global address {:#x} is outside every allocation{}", access, bytes,
        address, hint);
}

} // namespace sparse_attn::simulator

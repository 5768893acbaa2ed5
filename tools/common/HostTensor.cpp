#include "tools/common/HostTensor.h"

#include "runtime/Binding.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <limits>

namespace sparse_attn::tools {
namespace {

constexpr double unlimited = std::numeric_limits<double>::infinity();

/// The number after `label` at the start of a line, or the first in the file if `label` is empty.
std::optional<double> numberIn(const std::filesystem::path &path, std::string_view label = {}) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(label))
      continue;
    const char *start = line.c_str() + label.size();
    char *end = nullptr;
    double number = std::strtod(start, &end);
    return end == start ? std::nullopt : std::optional(number);
  }
  return std::nullopt;
}

/// What the control groups of this process leave it. Cached files give way, so they do not count.
double controlGroupRoom() {
  const std::filesystem::path root = "/sys/fs/cgroup";
  double room = numberIn(root / "memory/memory.limit_in_bytes").value_or(unlimited) -
                numberIn(root / "memory/memory.stat", "total_rss ").value_or(0);
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::/"))
      continue;
    for (std::filesystem::path group = line.substr(4);; group = group.parent_path()) {
      room = std::min(room, numberIn(root / group / "memory.max").value_or(unlimited) -
                                numberIn(root / group / "memory.stat", "anon ").value_or(0));
      if (!group.has_relative_path())
        break;
    }
  }
  return room;
}

} // namespace

HostTensor::HostTensor(std::string name, const TensorView &layout)
    : tensorName(std::move(name)), tensorView(layout), byteCount(contiguousBytes(layout)) {
  constexpr std::align_val_t alignment{256};
  memory = {::operator new(bytes(), alignment), [](void *p) { ::operator delete(p, alignment); }};
  tensorView.data = memory.get();
}

void HostTensor::poison() const {
  // All ones is a NaN in every float type, but in i32 it is the -1 that pads a list.
  if (type() == ElementType::I32)
    std::fill_n(data<int32_t>(), elements(), INT32_MIN);
  else
    std::memset(data<void>(), 0xff, bytes());
}

std::string formatBytes(double bytes) {
  constexpr std::string_view units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < std::size(units); ++unit)
    bytes /= 1024;
  return fmt::format("{:.{}f} {}", bytes, unit ? 1 : 0, units[unit]);
}

void requireHostMemory(double bytes) {
  double room = std::min(numberIn("/proc/meminfo", "MemAvailable:").value_or(unlimited) * 1024,
                         controlGroupRoom());
  if (bytes > room)
    throw Failure(ErrorKind::Unsupported,
                  fmt::format("this problem needs {} of host memory, but only {} is available",
                              formatBytes(bytes), formatBytes(std::max(room, 0.0))));
}

} // namespace sparse_attn::tools

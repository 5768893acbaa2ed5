#pragma once

#include "support/TensorView.h"

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace sparse_attn::tools {

/// A named, contiguous tensor with memory of its own, which copies share.
class HostTensor {
public:
  /// The contents are undefined.
  HostTensor(std::string name, const TensorView &layout);

  const std::string &name() const { return tensorName; }
  const TensorView &view() const { return tensorView; }
  ElementType type() const { return tensorView.type; }
  std::span<const int64_t> shape() const {
    return std::span(tensorView.sizes).first(tensorView.rank);
  }
  int64_t elements() const { return int64_t(byteCount) / byteWidth(type()); }
  size_t bytes() const { return byteCount; }
  template <typename T>
  T *data() const {
    return static_cast<T *>(tensorView.data);
  }

  /// Sets what no run should leave behind: NaN, or for integers the least value.
  void poison() const;

private:
  std::string tensorName;
  TensorView tensorView;
  size_t byteCount;
  std::shared_ptr<void> memory;
};

/// "1.5 GiB"
std::string formatBytes(double bytes);

/// Throws Failure unless the host has this much memory to give. Linux grants an allocation that it
/// cannot back and kills the process later, so asking first is the only way to refuse.
void requireHostMemory(double bytes);

} // namespace sparse_attn::tools

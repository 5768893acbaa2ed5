#pragma once

#include "support/ElementType.h"

#include <array>
#include <cstdint>

namespace sparse_attn {

/// Memory that someone else owns, on the host or a device. Strides count elements.
struct TensorView {
  static constexpr int maxRank = 8;

  void *data = nullptr;
  ElementType type = ElementType::F32;
  int rank = 0;
  std::array<int64_t, maxRank> sizes{};
  std::array<int64_t, maxRank> strides{};
};

} // namespace sparse_attn

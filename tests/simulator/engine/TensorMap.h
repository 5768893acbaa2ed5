#pragma once

#include "support/TensorView.h"

#include <span>

namespace sparse_attn::simulator {

/// What the simulator keeps in the 128 bytes of a tensor map. Axes count from the innermost.
struct TensorMap {
  static constexpr int maxRank = 5;
  /// The innermost extent of every box: one row of the swizzle.
  static constexpr int rowBytes = 128;

  /// Refuses what cuTensorMapEncodeTiled refuses. `box` has the outermost axis first. An empty
  /// tensor is described as one element at `spare`.
  static TensorMap encode(const TensorView &tensor, std::span<const int> box, void *spare);
  /// Faults unless `bytes` hold a map of this rank.
  static TensorMap decode(const void *bytes, int rank);

  /// The part of a box's row that lies inside the tensor.
  struct Row {
    uint64_t address = 0;
    int skippedBytes = 0;
    int bytes = 0;
  };
  int rowCount() const;
  Row row(std::span<const int> corner, int index) const;

  uint32_t magic = 0;
  int16_t rank = 0;
  int16_t elementBytes = 0;
  uint64_t address = 0;
  std::array<int64_t, maxRank> sizes{};
  std::array<int64_t, maxRank> strideBytes{};
  std::array<int, maxRank> box{};
};
static_assert(sizeof(TensorMap) <= 128);

} // namespace sparse_attn::simulator

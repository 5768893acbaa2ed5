#include "tests/simulator/engine/TensorMap.h"

#include "tests/simulator/engine/Fault.h"

#include <algorithm>
#include <cstring>

namespace sparse_attn::simulator {

constexpr uint32_t encodedMagic = 0x70614d54;

TensorMap TensorMap::encode(const TensorView &tensor, std::span<const int> box, void *spare) {
  if (tensor.rank < 1 || tensor.rank > maxRank || std::ssize(box) != tensor.rank)
    fault("tensor map: expected a rank of 1 to {} and a box of that rank, got {} and {}", maxRank,
          tensor.rank, box.size());
  bool empty = std::count(tensor.sizes.begin(), tensor.sizes.begin() + tensor.rank, 0) > 0;
  TensorMap map{.magic = encodedMagic,
                .rank = int16_t(tensor.rank),
                .elementBytes = int16_t(byteWidth(tensor.type)),
                .address = reinterpret_cast<uint64_t>(empty ? spare : tensor.data)};
  if (map.address % 16)
    fault("tensor map: the address {:#x} is not aligned to 16 bytes", map.address);

  for (int inner = 0; inner < tensor.rank; ++inner) {
    int axis = tensor.rank - 1 - inner;
    int64_t size = empty ? 1 : tensor.sizes[axis];
    int64_t stride = size > 1 ? tensor.strides[axis] * map.elementBytes : 0;
    if (size > int64_t(1) << 32)
      fault("tensor map: expected a size of at most 2^32 on axis {}, got {}", axis, size);
    if (box[axis] < 1 || box[axis] > 256)
      fault("tensor map: expected a box of 1 to 256 on axis {}, got {}", axis, box[axis]);
    if (inner == 0 && size > 1 && stride != map.elementBytes)
      fault("tensor map: expected a last stride of 1, got {}", tensor.strides[axis]);
    if (inner > 0 && (stride < 0 || stride % 16 || stride >= int64_t(1) << 40))
      fault("tensor map: expected a stride that is a multiple of 16 bytes below 2^40 on axis {}, "
            "got {} bytes",
            axis, stride);
    map.sizes[inner] = size;
    map.strideBytes[inner] = stride;
    map.box[inner] = box[axis];
  }
  // The driver also takes narrower rows, but no probe says where it puts them.
  if (map.box[0] * map.elementBytes != rowBytes)
    fault("tensor map: expected a box whose rows have {} bytes, got {}", rowBytes,
          map.box[0] * map.elementBytes);
  return map;
}

TensorMap TensorMap::decode(const void *bytes, int rank) {
  TensorMap map;
  std::memcpy(&map, bytes, sizeof map);
  if (map.magic != encodedMagic)
    fault("TMA is given bytes that are no tensor map");
  if (map.rank != rank)
    fault("TMA has {} coordinates, but its tensor map has rank {}", rank, map.rank);
  return map;
}

int TensorMap::rowCount() const {
  int count = 1;
  for (int axis = 1; axis < rank; ++axis)
    count = std::min(count * box[axis], 1 << 20); // Already far more than shared memory holds.
  return count;
}

TensorMap::Row TensorMap::row(std::span<const int> corner, int index) const {
  uint64_t start = address;
  for (int axis = 1; axis < rank; ++axis) {
    int64_t coordinate = int64_t(corner[axis]) + index % box[axis];
    index /= box[axis];
    if (coordinate < 0 || coordinate >= sizes[axis])
      return {};
    start += uint64_t(coordinate) * strideBytes[axis];
  }
  int64_t first = std::max(corner[0], 0);
  int64_t end = std::min(int64_t(corner[0]) + box[0], sizes[0]);
  if (first >= end)
    return {};
  return {start + first * elementBytes, int(first - corner[0]) * elementBytes,
          int(end - first) * elementBytes};
}

} // namespace sparse_attn::simulator

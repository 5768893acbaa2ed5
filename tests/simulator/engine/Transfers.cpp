#include "tests/simulator/engine/Block.h"

#include <cstring>

namespace sparse_attn::simulator {
namespace {

int fetchAndAdd(std::byte *word, int value) {
  uint32_t before = 0;
  std::memcpy(&before, word, 4);
  uint32_t after = before + uint32_t(value);
  std::memcpy(word, &after, 4);
  return int(before);
}

} // namespace

void Block::loadGlobal(void *to, long long address, int bytes) {
  std::memcpy(to, global.check("ld_global", address, bytes, bytes), bytes);
}

void Block::storeGlobal(long long address, const void *from, int bytes) {
  std::memcpy(global.check("st_global", address, bytes, bytes), from, bytes);
}

int Block::atomicAdd(long long address, int value) {
  return fetchAndAdd(global.check("atomic_add", address, 4, 4), value);
}

void Block::addFloats(long long address, const float *terms, int count) {
  const size_t bytes = count * sizeof(float);
  auto *sums = reinterpret_cast<float *>(global.check("red_global", address, bytes, bytes));
  for (int i = 0; i < count; ++i) {
    if (widensSums)
      wideSums[sums + i] += terms[i];
    else
      sums[i] += terms[i];
  }
}

void Block::finish() {
  for (auto [sum, terms] : wideSums)
    *sum = static_cast<float>(*sum + terms);
}

std::byte *Block::touch(Access::Kind kind, int address, int bytes) {
  const Knowledge &known = warp().known;
  return shared.touch(address, bytes,
                      access(kind, agent(Ordinary), known.finished[agent(Ordinary)]), known);
}

void Block::loadShared(void *to, int address, int bytes) {
  std::memcpy(to, touch(Access::Load, address, bytes), bytes);
}

void Block::storeShared(int address, const void *from, int bytes) {
  std::memcpy(touch(Access::Store, address, bytes), from, bytes);
}

int Block::addShared(int address, int value) {
  return fetchAndAdd(touch(Access::Atomic, address, 4), value);
}

// Lane 8m + r gives the address of row r of the 8 x 8 matrix m. Register m of lane l holds the
// elements 2 (l % 4) and 2 (l % 4) + 1 of row l / 4 of that matrix, or of its transpose.
void Block::ldmatrix(int *to, int address, bool transposed) {
  std::pair mine(to, address);
  scheduler.collective("ldmatrix", mine, [&](auto of) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      std::array<std::array<uint16_t, 8>, 8> elements;
      for (int row = 0; row < 8; ++row)
        std::memcpy(&elements[row], touch(Access::Ldmatrix, of(8 * matrix + row).second, 16), 16);
      auto element = [&](int row, int column) -> uint32_t {
        return transposed ? elements[column][row] : elements[row][column];
      };
      for (int lane = 0; lane < warpSize; ++lane)
        of(lane).first[matrix] =
            int(element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16);
    }
  });
}

void Block::stmatrix(int address, const int *from) {
  std::pair mine(from, address);
  scheduler.collective("stmatrix", mine, [&](auto of) {
    for (int matrix = 0; matrix < 4; ++matrix)
      for (int row = 0; row < 8; ++row) {
        std::byte *to = touch(Access::Stmatrix, of(8 * matrix + row).second, 16);
        for (int word = 0; word < 4; ++word, to += 4)
          std::memcpy(to, &of(4 * row + word).first[matrix], 4);
      }
  });
}

} // namespace sparse_attn::simulator

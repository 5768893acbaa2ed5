#include "support/Floats.h"
#include "tests/gpu/wrappers/Probe.h"

#include <fmt/core.h>

namespace sparse_attn::probes {
namespace {

// Small integers, so that every product is exact.
int elementOfA(int row, int k) { return (row * 7 + k * 3 + row * k) % 13 - 6; }
int elementOfB(int k, int column) { return (k * 5 + column * 2 + k * column / 3) % 11 - 5; }

uint16_t bitsOf(ElementType type, int value) {
  return type == ElementType::BF16 ? toBF16(value) : toF16(value);
}

/// The accumulators of `threads` threads after `start + A B`, thread by thread.
std::vector<float> accumulators(int threads, int n, int depth, int start) {
  std::vector<float> values;
  for (int thread = 0; thread < threads; ++thread)
    for (int index = 0; index < n / 2; ++index) {
      int row = 16 * (thread / 32) + thread % 32 / 4 + 8 * (index / 2 % 2);
      int column = 8 * (index / 4) + 2 * (thread % 4) + index % 2;
      int sum = start;
      for (int k = 0; k < depth; ++k)
        sum += elementOfA(row, k) * elementOfB(k, column);
      values.push_back(float(sum));
    }
  return values;
}

/// Appends a thread's four A registers for the 16 columns from `first`.
void appendFragmentOfA(std::vector<uint16_t> &to, ElementType type, int thread, int first) {
  int row = 16 * (thread / 32) + thread % 32 / 4;
  int k = first + 2 * (thread % 4);
  for (auto [down, right] : {std::pair{0, 0}, {8, 0}, {0, 8}, {8, 8}})
    for (int half : {0, 1})
      to.push_back(bitsOf(type, elementOfA(row + down, k + right + half)));
}

/// What each lane holds of four 8 x 8 matrices, whose rows lie in reverse and count their elements.
std::vector<uint16_t> fragmentsOfCountingMatrices(bool transposed) {
  std::vector<uint16_t> elements;
  for (int lane = 0; lane < 32; ++lane)
    for (int matrix = 0; matrix < 4; ++matrix)
      for (int half : {0, 1}) {
        int row = lane / 4;
        int column = 2 * (lane % 4) + half;
        if (transposed)
          std::swap(row, column);
        elements.push_back(8 * (31 - (8 * matrix + row)) + column);
      }
  return elements;
}

constexpr int depth = 80;

/// A matrix of `extent` by `depth` in shared memory.
struct Operand {
  bool swizzle;
  bool mnMajor;
  int extent;

  int offsetInElements(int mn, int k) const {
    auto [row, column] = mnMajor ? std::pair(k, mn) : std::pair(mn, k);
    if (swizzle)
      return column / 64 * rows() * 64 + swizzled(row, column % 64);
    return column / 8 * rows() * 8 + row * 8 + column % 8;
  }
  int rows() const { return mnMajor ? depth : extent; }

  /// The descriptor of the 16 of K that `step` counts, as source text.
  std::string descriptor(int base) const {
    int leading = 0;
    int stride = 1024;
    std::string advance;
    if (swizzle && mnMajor) {
      leading = rows() * 128;
      advance = "step * 2048";
    } else if (swizzle) {
      advance = fmt::format("step / 4 * {} + step % 4 * 32", rows() * 128);
    } else {
      leading = mnMajor ? 128 : rows() * 16;
      stride = mnMajor ? rows() * 16 : 128;
      advance = fmt::format("step * {}", 2 * leading);
    }
    return fmt::format("descriptor((shared + {} + {}) / 16 | {}, {})", base, advance,
                       leading / 16 << 16, stride / 16 | int(swizzle) << 30);
  }
};

enum class From { Registers, Swizzled, Plain, Crossed };

void checkWgmma(const Target &target, ElementType type, From from, const Operand &b, bool add) {
  constexpr int baseOfB = 16 << 10;
  constexpr int sharedBytes = 80 << 10;
  const bool crossed = from == From::Crossed;
  const Operand a{from == From::Swizzled || crossed, crossed, 64};
  const int n = b.extent;
  std::vector<uint16_t> input(sharedBytes / 2, 0x7fff);
  for (int k = 0; k < depth; ++k) {
    for (int row = 0; row < 64 && from != From::Registers; ++row)
      input[a.offsetInElements(row, k)] = bitsOf(type, elementOfA(row, k));
    for (int column = 0; column < n; ++column)
      input[baseOfB / 2 + b.offsetInElements(column, k)] = bitsOf(type, elementOfB(k, column));
  }
  for (int thread = 0; thread < 128; ++thread)
    for (int first = 0; first < depth; first += 16)
      appendFragmentOfA(input, type, thread, first);

  bool inRegisters = from == From::Registers;
  const char *fromShared = crossed ? "crossed" : "shared";
  std::string body = fmt::format(
      R"(
    fillShared({words});
    fence_async_proxy();
    bar_sync(0, 128);
    int32_t a[20];
    float d[{count}];
#pragma unroll
    for (int32_t i = 0; i < 20; ++i)
      a[i] = input({words} + 20 * thread + i);
#pragma unroll
    for (int32_t i = 0; i < {count}; ++i)
      d[i] = 100;
    pin(a), pin(d);
    wgmma_fence();
#pragma unroll
    for (int32_t step = 0; step < 5; ++step)
      wgmma_{form}<{type}, {n}, {transposed}>(d, {a}, {b}, {add} || step > 0);
    wgmma_commit();
    wgmma_wait<0>();
    pin(d);
#pragma unroll
    for (int32_t i = 0; i < {count}; ++i)
      output({count} * thread + i, as_int(d[i]));)",
      fmt::arg("words", sharedBytes / 4), fmt::arg("count", n / 2),
      fmt::arg("form", inRegisters ? "registers" : fromShared), fmt::arg("type", nameOf(type)),
      fmt::arg("n", n), fmt::arg("transposed", b.mnMajor),
      fmt::arg("a", inRegisters ? "a + 4 * step" : a.descriptor(0)),
      fmt::arg("b", b.descriptor(baseOfB)), fmt::arg("add", add));
  Words got = target.run({.body = body,
                          .threads = 128,
                          .sharedBytes = sharedBytes,
                          .input = bytesAs<int32_t>(input),
                          .output = Words(size_t(64) * n)},
                         {{std::string(nameOf(type)), n, b.mnMajor, inRegisters, crossed}});
  INFO(body);
  bool equal = bytesAs<float>(got) == accumulators(128, n, depth, add ? 100 : 0);
  CHECK(equal);
}

} // namespace

PROBE(loadMatrix) {
  for (bool transposed : {false, true}) {
    CAPTURE(transposed);
    Words got = target.run({.body = fmt::format(R"(
      fillShared(128);
      sync_warp();
      int32_t fragment[4];
      ldmatrix<{}>(fragment, shared + 16 * (31 - lane));
      st_global_16(out + 16 * lane, true, fragment);)",
                                                transposed),
                            .input = bytesAs<int32_t>(counting<uint16_t>(256)),
                            .output = Words(128)});
    CHECK(bytesAs<uint16_t>(got) == fragmentsOfCountingMatrices(transposed));
  }
}

HOPPER_PROBE(storeMatrix) {
  Words got = target.run({.body = R"(
    int32_t fragment[4];
    for (int32_t i = 0; i < 4; ++i)
      fragment[i] = input(4 * lane + i);
    stmatrix(shared + 16 * (31 - lane), fragment);
    sync_warp();
    for (int32_t i = lane; i < 128; i += 32)
      output(i, ld_shared(shared + 4 * i));)",
                          .input = bytesAs<int32_t>(fragmentsOfCountingMatrices(false)),
                          .output = Words(128)});
  CHECK(bytesAs<uint16_t>(got) == counting<uint16_t>(256));
}

PROBE(mmaSync) {
  for (ElementType type : {ElementType::BF16, ElementType::F16}) {
    std::vector<uint16_t> input;
    for (int lane = 0; lane < 32; ++lane) {
      appendFragmentOfA(input, type, lane, 0);
      for (int k : {0, 1, 8, 9})
        input.push_back(bitsOf(type, elementOfB(2 * (lane % 4) + k, lane / 4)));
    }
    Words got = target.run({.body = fmt::format(R"(
      int32_t operands[6];
      for (int32_t i = 0; i < 6; ++i)
        operands[i] = input(6 * lane + i);
      float d[] = {{100, 100, 100, 100}};
      mma_sync<{}>(d, operands, operands + 4);
      for (int32_t i = 0; i < 4; ++i)
        output(4 * lane + i, as_int(d[i]));)",
                                                nameOf(type)),
                            .input = bytesAs<int32_t>(input),
                            .output = Words(128)});
    CHECK(bytesAs<float>(got) == accumulators(32, 8, 16, 100));
  }
}

HOPPER_PROBE(wgmmaKMajor) {
  checkWgmma(target, ElementType::BF16, From::Swizzled, {true, false, 176}, false);
  checkWgmma(target, ElementType::F16, From::Registers, {true, false, 8}, true);
  checkWgmma(target, ElementType::BF16, From::Plain, {true, false, 64}, true);
  checkWgmma(target, ElementType::F16, From::Swizzled, {false, false, 80}, false);
}

HOPPER_PROBE(wgmmaE4M3) {
  // One swizzled slab holds 128 of K. The sums stay below 2^13, where the hardware's are exact.
  constexpr int slab = 128;
  for (int n : {8, 128, 256}) {
    std::vector<uint8_t> input(size_t(64 + n) * slab);
    for (int k = 0; k < slab; ++k)
      for (int row = 0; row < 64 + n; ++row)
        input[2 * swizzled(row, k / 2) + k % 2] =
            toE4M3(row < 64 ? elementOfA(row, k) : elementOfB(k, row - 64));
    std::string body = fmt::format(R"(
    fillShared({words});
    fence_async_proxy();
    bar_sync(0, 128);
    float d[{count}] = {{}};
    pin(d);
    wgmma_fence();
#pragma unroll
    for (int32_t step = 0; step < 4; ++step)
      wgmma_shared<e4m3, {n}, false>(d, descriptor((shared + 32 * step) / 16, 64 | 1 << 30),
                                     descriptor((shared + 8192 + 32 * step) / 16, 64 | 1 << 30), step > 0);
    wgmma_commit();
    wgmma_wait<0>();
    pin(d);
#pragma unroll
    for (int32_t i = 0; i < {count}; ++i)
      output({count} * thread + i, as_int(d[i]));)",
                                   fmt::arg("words", input.size() / 4), fmt::arg("count", n / 2),
                                   fmt::arg("n", n));
    Words got = target.run({.body = body,
                            .threads = 128,
                            .sharedBytes = int(input.size()),
                            .input = bytesAs<int32_t>(input),
                            .output = Words(size_t(64) * n)},
                           {{"e4m3", n, false, false}});
    CAPTURE(n);
    bool equal = bytesAs<float>(got) == accumulators(128, n, slab, 0);
    CHECK(equal);
  }
}

HOPPER_PROBE(wgmmaMNMajor) {
  checkWgmma(target, ElementType::BF16, From::Registers, {true, true, 96}, true);
  checkWgmma(target, ElementType::F16, From::Registers, {true, true, 176}, false);
  checkWgmma(target, ElementType::BF16, From::Swizzled, {true, true, 256}, true);
  checkWgmma(target, ElementType::BF16, From::Swizzled, {false, true, 72}, false);
}

HOPPER_PROBE(wgmmaCrossed) {
  checkWgmma(target, ElementType::BF16, From::Crossed, {true, true, 64}, false);
  checkWgmma(target, ElementType::F16, From::Crossed, {true, true, 128}, true);
  checkWgmma(target, ElementType::BF16, From::Crossed, {true, false, 80}, true);
}

} // namespace sparse_attn::probes

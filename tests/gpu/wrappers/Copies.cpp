#include "tests/gpu/wrappers/Probe.h"

#include <fmt/format.h>

namespace sparse_attn::probes {
namespace {

/// [2, 10, 3, 72] of bf16, in rows of 80.
constexpr TensorView padded{
    .type = ElementType::BF16, .rank = 4, .sizes = {2, 10, 3, 72}, .strides = {2400, 240, 80, 1}};
constexpr size_t paddedElements = 4800;
constexpr int boxRows = 12;

/// Calls `visit(element of the tensor, element of shared memory)` for the part of a box that is
/// inside `padded`. The corner's innermost coordinate comes first.
template <typename Visit>
void forEachInside(std::array<int, 4> corner, int firstRow, Visit visit) {
  for (int row = 0; row < boxRows; ++row)
    for (int column = 0; column < 64; ++column) {
      int x = corner[0] + column;
      int y = corner[2] + row;
      if (x >= 0 && x < 72 && y >= 0 && y < 10 && corner[3] < 2)
        visit(corner[3] * 2400 + y * 240 + corner[1] * 80 + x, swizzled(firstRow + row, column));
    }
}

/// Loads a box to `firstRow` of a slab of 16 rows that holds ones.
std::vector<uint16_t> loadBox(const Target &target, const TensorView &tensor, std::vector<int> box,
                              std::span<const int> corner, int firstRow) {
  std::string body = fmt::format(R"(
    const int32_t full = shared + 2048;
    for (int32_t i = lane; i < 512; i += 32)
      st_shared<4>(shared + 4 * i, 0x10001);
    if (lane == 0)
      mbar_init(full, 1);
    fence_async_proxy();
    sync_warp();
    if (elect_one()) {{
      mbar_expect(full, {});
      tma_load<evict_first>(shared + {}, args.map, full, {});
      mbar_arrive(full, 1);
    }}
    mbar_wait(full, 0);
    for (int32_t i = lane; i < 512; i += 32)
      output(i, ld_shared(shared + 4 * i));)",
                                 boxRows * 128, firstRow * 128, fmt::join(corner, ", "));
  return bytesAs<uint16_t>(
      target.run({.body = body,
                  .sharedBytes = 4096,
                  .input = bytesAs<int32_t>(counting<uint16_t>(paddedElements, 2)),
                  .output = Words(512),
                  .tensor = tensor,
                  .box = std::move(box)}));
}

std::vector<uint16_t> expectedSlab(std::array<int, 4> corner, int firstRow) {
  std::vector<uint16_t> slab(1024, 1);
  std::fill_n(slab.begin() + std::ptrdiff_t(firstRow) * 64, boxRows * 64, 0);
  forEachInside(corner, firstRow, [&](int element, int place) { slab[place] = element + 2; });
  return slab;
}

} // namespace

PROBE(cpAsyncZeroFill) {
  Words got = target.run({.body = R"(
    fillShared(256);
    sync_warp();
    const bool ok = lane % 3 != 0;
    cp_async<evict_normal>(shared + 16 * lane, ok ? in + 16 * (31 - lane) : 0, ok);
    cp_async<evict_last>((shared + 512 + 16 * lane) ^ 16, ok ? 0 : in + 16 * lane, !ok);
    cp_async_wait_all();
    sync_warp();
    for (int32_t i = lane; i < 256; i += 32)
      output(i, ld_shared(shared + 4 * i));)",
                          .input = counting<int32_t>(256, 1),
                          .output = Words(256)});
  Words expected(256);
  for (int lane = 0; lane < 32; ++lane)
    for (int word = 0; word < 4; ++word)
      if (lane % 3)
        expected[4 * lane + word] = 1 + 4 * (31 - lane) + word;
      else
        expected[128 + 4 * (lane ^ 1) + word] = 1 + 4 * lane + word;
  CHECK(got == expected);
}

HOPPER_PROBE(tmaLoadOfRank4) {
  using Corner = std::array<int, 4>;
  for (auto [corner, firstRow] :
       {std::pair{Corner{64, 2, 3, 1}, 0}, {Corner{-8, 1, -4, 0}, 3}, {Corner{0, 0, 0, 2}, 0}}) {
    CAPTURE(corner, firstRow);
    CHECK(loadBox(target, padded, {1, boxRows, 1, 64}, corner, firstRow) ==
          expectedSlab(corner, firstRow));
  }
}

HOPPER_PROBE(tmaLoadOfRank3) {
  const TensorView firstHead{
      .type = ElementType::BF16, .rank = 3, .sizes = {2, 10, 72}, .strides = {2400, 240, 1}};
  CHECK(loadBox(target, firstHead, {1, boxRows, 64}, std::array{16, -1, 1}, 0) ==
        expectedSlab({16, 0, -1, 1}, 0));
}

HOPPER_PROBE(tmaStoreOutOfRange) {
  Words got = target.run({.body = R"(
    fillShared(512);
    fence_async_proxy();
    sync_warp();
    if (elect_one()) {
      tma_store(shared, args.map, 32, 1, 4, 1);
      tma_store(shared, args.map, 0, 0, 10, 0);
      tma_store_commit();
      tma_store_wait();
    })",
                          .sharedBytes = 2048,
                          .input = bytesAs<int32_t>(counting<uint16_t>(1024, 1)),
                          .output = Words(paddedElements / 2),
                          .tensor = padded,
                          .box = {1, boxRows, 1, 64},
                          .tensorIsOutput = true});
  std::vector<uint16_t> expected(paddedElements);
  forEachInside({32, 1, 4, 1}, 0, [&](int element, int place) { expected[element] = place + 1; });
  CHECK(bytesAs<uint16_t>(got) == expected);
}

// As a sliding map has them: the two outer axes hold an offset, here of minus 5 rows.
HOPPER_PROBE(tmaOfRank5WrapsAround) {
  const TensorView sliding{.type = ElementType::BF16,
                           .rank = 5,
                           .sizes = {1 << 30, 1 << 30, 8, 1, 64},
                           .strides = {int64_t{1} << 33, 8, 64, 64, 1}};
  const std::vector<int> box{1, 1, 8, 1, 64};
  const std::vector<uint16_t> numbers = counting<uint16_t>(1024, 1);
  Words loaded = target.run({.body = R"(
    const int32_t full = shared + 2048;
    if (thread == 0)
      mbar_init(full, 1);
    sync_warp();
    if (elect_one()) {
      mbar_expect(full, 1024);
      tma_load<evict_normal>(shared, args.map, full, 0, 0, 5, (1 << 30) - 40, (1 << 30) - 1);
      mbar_arrive(full, 1);
    }
    mbar_wait(full, 0);
    for (int32_t i = lane; i < 256; i += 32)
      output(i, ld_shared(shared + 4 * i));)",
                             .sharedBytes = 4096,
                             .input = bytesAs<int32_t>(numbers),
                             .output = Words(256),
                             .tensor = sliding,
                             .box = box});
  Words stored = target.run({.body = R"(
    fillShared(256);
    fence_async_proxy();
    sync_warp();
    if (elect_one()) {
      tma_store(shared, args.map, 0, 0, 5, (1 << 30) - 40, (1 << 30) - 1);
      tma_store_commit();
      tma_store_wait();
    })",
                             .sharedBytes = 2048,
                             .input = bytesAs<int32_t>(numbers),
                             .output = Words(512),
                             .tensor = sliding,
                             .box = box,
                             .tensorIsOutput = true});
  std::vector<uint16_t> inShared(512), inTensor(1024);
  for (int row = 0; row < 3; ++row)
    for (int column = 0; column < 64; ++column) {
      inShared[swizzled(row, column)] = numbers[row * 64 + column];
      inTensor[row * 64 + column] = numbers[swizzled(row, column)];
    }
  CHECK(bytesAs<uint16_t>(loaded) == inShared);
  CHECK(bytesAs<uint16_t>(stored) == inTensor);
}

// A ring of two slots, over seven rounds: both parities, both kinds of arrival, and two roles that
// trade registers.
HOPPER_PROBE(mbarrierRing) {
  constexpr size_t rounds = 7;
  Words got = target.run({.body = R"(
    const int32_t full = shared + 4096, empty = full + 16, member = thread % 128;
    if (thread < 2) {
      mbar_init(full + 8 * thread, 128);
      mbar_init(empty + 8 * thread, 8);
    }
    bar_sync(0, 384);
    if (warp < 4) {
      shrink_registers<40>();
      for (int32_t round = 0; round < 7; ++round) {
        const int32_t slot = round % 2;
        mbar_wait(empty + 8 * slot, round / 2 % 2 ^ 1);
        cp_async<evict_normal>(shared + 2048 * slot + 16 * member, in + 2048 * round + 16 * member, true);
        cp_async_arrive(full + 8 * slot);
      }
      cp_async_wait_all();
    } else if (warp < 8) {
      grow_registers<200>();
      for (int32_t round = 0; round < 7; ++round) {
        const int32_t slot = round % 2;
        mbar_wait(full + 8 * slot, round / 2 % 2);
        for (int32_t i = member; i < 512; i += 128)
          output(512 * round + i, ld_shared(shared + 2048 * slot + 4 * i));
        mbar_arrive_warp(empty + 8 * slot, 2);
      }
    })",
                          .threads = 384,
                          .sharedBytes = 8192,
                          .input = counting<int32_t>(512 * rounds),
                          .output = Words(512 * rounds)});
  CHECK(got == counting<int32_t>(512 * rounds));
}

HOPPER_PROBE(aKernelThatStartsLateDoesNotWait) {
  Words got = target.run({.body = R"(
    await_previous_kernel();
    release_next_kernel();
    output(lane, ld_global<4>(in + 4 * lane, true, 0));)",
                          .input = counting<int32_t>(32),
                          .output = Words(32)});
  CHECK(got == counting<int32_t>(32));
}

HOPPER_PROBE(electsOneLaneEachTime) {
  Words got = target.run({.body = R"(
    const int32_t first = lane_bits(elect_one()), second = lane_bits(elect_one());
    output(thread, first == second ? count_bits(first) : -1);)",
                          .output = Words(32)});
  CHECK(got == Words(32, 1));
}

} // namespace sparse_attn::probes

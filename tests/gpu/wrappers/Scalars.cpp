#include "support/Floats.h"
#include "tests/gpu/wrappers/Probe.h"

#include <bit>
#include <cmath>

namespace sparse_attn::probes {

PROBE(warpCollectives) {
  Words got = target.run({.body = R"(
    output(5 * lane, shuffle(10 * lane, 31 - lane));
    output(5 * lane + 1, float_to_int(shuffle_xor(float(lane), 5)));
    output(5 * lane + 2, lane_bits(lane % 8 == 1));
    sync_warp();
    output(5 * lane + 3, 2 * any_lane(lane == 7) + any_lane(false));
    output(5 * lane + 4, int32_t(shuffle(int64_t(lane) << 40, 3) >> 40));)",
                          .output = Words(160)});
  Words expected;
  for (int lane = 0; lane < 32; ++lane)
    expected.insert(expected.end(), {10 * (31 - lane), lane ^ 5, 0x02020202, 2, 3});
  CHECK(got == expected);
}

PROBE(globalAccesses) {
  Words got = target.run({.body = R"(
    if (thread > 0)
      return;
    const int32_t words[] = {1, 2, 3, 4};
    st_global_16(out, true, words);
    st_global_16(0, false, words);
    output(4, ld_global<1>(in + 3, true, -1));
    output(5, ld_global<2>(in + 2, true, -1));
    output(6, ld_global<4>(0, false, 77));
    st_global<1>(out + 28, true, 0x1234);
    st_global<2>(out + 30, true, 0x56789);
    st_global<4>(0, false, 0);
    prefetch_l2(in, true);
    prefetch_l2(0, false);)",
                          .input = {int32_t(0xf1e2d3c4)},
                          .output = Words(8)});
  CHECK(got == Words{1, 2, 3, 4, 0xf1, 0xf1e2, 77, 0x67890034});
}

PROBE(globalVectors) {
  Words got = target.run({.body = R"(
    if (thread > 0)
      return;
    int32_t words[4];
    ld_global_words<4>(words, in + 16, true);
    st_global_words<4>(out, true, words);
    ld_global_words<2>(words, in + 8, true);
    st_global_words<2>(out + 16, true, words);
    ld_global_words<1>(words, in + 4, true);
    st_global_words<1>(out + 24, true, words);
    ld_global_words<4>(words, 0, false);
    st_global_words<2>(out + 32, true, words + 2);
    st_global_words<4>(0, false, words);)",
                          .input = counting<int32_t>(8, 10),
                          .output = Words(10, -1)});
  CHECK(got == Words{14, 15, 16, 17, 12, 13, 11, -1, 0, 0});
}

PROBE(atomicTickets) {
  Words got = target.run({.body = "output(1 + atomic_add(out, 1), block_count());",
                          .threads = 64,
                          .blocks = 3,
                          .output = Words(193)});
  Words expected(193, 3);
  expected[0] = 192;
  CHECK(got == expected);
}

PROBE(sharedAccessesAndNamedBarriers) {
  Words got = target.run({.body = R"(
    if (warp == 0) {
      const float pair[] = {as_float(1000 + lane), as_float(2000 + lane)};
      st_shared_pair(shared + 16 * lane, pair);
      st_shared<4>(shared + 16 * lane + 8, 3000 + lane);
      st_shared<2>(shared + 16 * lane + 12, lane);
      st_shared<2>(shared + 16 * lane + 14, 0x70001);
      bar_arrive(5, 64);
    } else {
      bar_sync(5, 64);
      float two[2], four[4];
      ld_shared_floats<2>(two, shared + 16 * lane);
      ld_shared_floats<4>(four, shared + 16 * lane);
      output(4 * lane, ld_shared(shared + 16 * lane));
      output(4 * lane + 1, as_int(two[1]));
      output(4 * lane + 2, as_int(four[2]));
      output(4 * lane + 3, as_int(four[3]));
    })",
                          .threads = 64,
                          .output = Words(128)});
  Words expected;
  for (int lane = 0; lane < 32; ++lane)
    expected.insert(expected.end(), {1000 + lane, 2000 + lane, 3000 + lane, 0x10000 + lane});
  CHECK(got == expected);
}

PROBE(packAndWiden) {
  struct Case {
    float value;
    uint32_t bf16, f16;
    float fromBF16, fromF16;
  };
  const std::vector<Case> cases{
      {-0.0F, 0x8000, 0x8000, -0.0F, -0.0F},
      {0x1.01p0F, 0x3f80, 0x3c04, 1, 0x1.01p0F},          // A tie in bf16, down to even.
      {0x1.03p0F, 0x3f82, 0x3c0c, 0x1.04p0F, 0x1.03p0F},  // And up.
      {-0x1.006p1F, 0xc000, 0xc002, -2, -0x1.008p1F},     // A tie in f16.
      {65520, 0x4780, 0x7c00, 65536, INFINITY},           // Overflows f16.
      {0x1.4p-23F, 0x3420, 0x0002, 0x1.4p-23F, 0x1p-23F}, // Subnormal in f16.
      {-INFINITY, 0xff80, 0xfc00, -INFINITY, -INFINITY}};
  std::vector<float> values(32);
  std::vector<uint32_t> expected;
  for (size_t index = 0; index < cases.size(); ++index) {
    const Case &c = cases[index];
    values[index] = c.value;
    expected.insert(expected.end(),
                    {c.bf16 | 0x3f800000, c.f16 | 0x3c000000, std::bit_cast<uint32_t>(c.fromBF16),
                     std::bit_cast<uint32_t>(c.fromF16)});
  }
  Words got = target.run({.body = R"(
    const int32_t b = pack<bf16>(as_float(input(lane)), 1), h = pack<f16>(as_float(input(lane)), 1);
    output(4 * lane, b);
    output(4 * lane + 1, h);
    output(4 * lane + 2, as_int(widen<bf16>(b)));
    output(4 * lane + 3, as_int(widen<f16>(h)));)",
                          .input = bytesAs<int32_t>(values),
                          .output = Words(128)});
  got.resize(expected.size());
  CHECK(got == bytesAs<int32_t>(expected));
}

PROBE(packAndWidenE4M3) {
  std::vector<float> values{464, 1e9F, INFINITY, 1e-40F};
  for (uint8_t bits = 0; bits < 0x7e; ++bits) {
    const auto middle = float((fromE4M3(bits) + fromE4M3(bits + 1)) / 2);
    values.insert(values.end(), {float(fromE4M3(bits)), std::nextafter(middle, 0.0F), middle,
                                 std::nextafter(middle, INFINITY)});
  }
  values.resize(512, 448);
  Words expected;
  for (float value : values)
    expected.insert(expected.end(),
                    {toE4M3(value) | toE4M3(-value) << 8,
                     std::bit_cast<int32_t>(float(roundTo(ElementType::E4M3, -value)))});
  expected.insert(expected.end(), {0x387f, 1});
  Words got = target.run({.body = R"(
    const float x = as_float(input(thread));
    const int32_t bits = pack<e4m3>(x, -x);
    output(2 * thread, bits);
    output(2 * thread + 1, as_int(widen<e4m3>(bits >> 8)));
    if (thread == 0) {
      const int32_t nan = pack<e4m3>(as_float(input(2) + 1), 1);
      output(1024, nan);
      output(1025, widen<e4m3>(nan) != widen<e4m3>(nan));
    })",
                          .threads = 512,
                          .input = bytesAs<int32_t>(values),
                          .output = Words(1026)});
  CHECK(got == expected);
}

PROBE(integerConversions) {
  std::vector<float> values{2.9F, -2.9F, 3e9F, -3e9F, NAN};
  Words got = target.run({.body = R"(
    if (lane < 5)
      output(lane, float_to_int(as_float(input(lane))));
    else if (lane == 5)
      output(5, count_bits(-256 + lane));)",
                          .input = bytesAs<int32_t>(values),
                          .output = Words(6)});
  CHECK(got == Words{2, -2, INT32_MAX, INT32_MIN, 0, 26});
}

PROBE(approximateFunctions) {
  const float x = 5.3F;
  auto got = bytesAs<float>(target.run({.body = R"(
    const float x = as_float(input(0)), zero = x - x;
    const float results[] = {ex2(x), lg2(x), rcp(x), divide(3, x), square_root(x),
                             ex2(-25 * x), ex2(lg2(zero)), rcp(zero)};
    for (int32_t i = 0; i < 8; ++i)
      if (lane == 0)
        output(i, as_int(results[i]));)",
                                        .input = {std::bit_cast<int32_t>(x)},
                                        .output = Words(8, 1)}));
  const std::vector<float> near{std::exp2(x), std::log2(x), 1 / x, 3 / x, std::sqrt(x)};
  for (size_t index = 0; index < near.size(); ++index)
    CHECK(std::abs(got[index] / near[index] - 1) < 0x1p-21);
  CHECK(got[5] == 0); // A subnormal result is flushed.
  CHECK(got[6] == 0);
  CHECK(got[7] == INFINITY);
}

} // namespace sparse_attn::probes

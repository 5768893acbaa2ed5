#include "tests/gpu/wrappers/Probe.h"

namespace sparse_attn::probes {

PROBE(sumsOverLanes) {
  Words got = target.run({.body = R"(
    output(4 * lane, scan_lanes(lane - 3));
    output(4 * lane + 1, int32_t(scan_lanes(int64_t(lane) << 31) >> 31));
    output(4 * lane + 2, sum_lanes(lane - 20));
    output(4 * lane + 3, max_lanes(lane % 7 - 4));)",
                          .output = Words(128)});
  Words expected;
  for (int lane = 0; lane < 32; ++lane) {
    int triangle = lane * (lane + 1) / 2;
    expected.insert(expected.end(), {triangle - 3 * (lane + 1), triangle, 496 - 640, 2});
  }
  CHECK(got == expected);
}

PROBE(quadsOfWords) {
  Words got = target.run({.body = R"(
    float loaded[4];
    int32_t words[4];
    ld_global_quad(loaded, in + 16 * lane);
    st_shared_quad(shared + 16 * lane, true, as_int(loaded[0]), as_int(loaded[1]),
                   as_int(loaded[2]), as_int(loaded[3]));
    st_shared_quad(shared + 16 * lane, false, 0, 0, 0, 0);
    st_shared_word(shared + 16 * lane + 8, lane == 1, -1);
    sync_warp();
    ld_shared_quad(words, shared + 16 * lane);
    for (int32_t i = 0; i < 4; ++i)
      output(4 * lane + i, words[i]);)",
                          .input = counting<int32_t>(128),
                          .output = Words(128)});
  Words expected = counting<int32_t>(128);
  expected[6] = -1;
  CHECK(got == expected);
}

PROBE(bytesAndPairs) {
  Words got = target.run({.body = R"(
    if (thread > 0)
      return;
    const int32_t word = ld_global<4>(in, true, 0), pair = ld_global<4>(in + 4, true, 0);
    output(0, permute_bytes(word, 0x9180));
    output(1, permute_bytes(word, 0xb3a2));
    output(2, fma_bf16_pairs(pair, 0x7b807b80, int32_t(0x80008000)));
    output(3, fma_bf16_pairs(0x3f813f81, 0x3f814000, int32_t(0xbf823f80)));)",
                          .input = {0x01f2837e, 0x07e08010},
                          .output = Words(4)});
  // 448 and -2^-9, from a subnormal; then 2^-14, which a rounded product would lose, and 3 + 2^-6.
  CHECK(got == Words{int32_t(0xff83007e), 0x0001fff2, 0x43e0bb00, 0x38804041});
}

PROBE(integerAtomics) {
  Words got = target.run({.body = R"(
    red_global_max(out, thread != 63, thread * 3);
    red_global_max(out + 4, true, thread == 5 ? -2 : thread);
    red_global_rounded(out + 8, thread < 4, thread + 0.5f);
    red_global_rounded(out + 16, true, -0x1p27f);)",
                          .threads = 64,
                          .blocks = 3,
                          .output = Words(6)});
  // Ties go to even; and 192 terms of -2^27 are -6 * 2^32.
  CHECK(got == Words{186, -2, 3 * (0 + 2 + 2 + 4), 0, 0, -6});
}

PROBE(floatAtomics) {
  Words got = target.run({.body = R"(
    red_global(out + 4, thread % 4 == 0, 0.25f * thread);
    red_global(0, false, 1);
    red_global_quad(out + 16, thread < 10, 1, -2, 0.5f, thread);
    red_global_quad(0, false, 1, 1, 1, 1);)",
                          .threads = 64,
                          .blocks = 3,
                          .output = bytesAs<int32_t>(std::vector<float>(9, 7))});
  CHECK(bytesAs<float>(got) == std::vector<float>{7, 367, 7, 7, 37, -53, 22, 142, 7});
}

PROBE(setsBitsAtomically) {
  Words got = target.run({.body = "red_global_or(out, thread % 3 == 0, 1 << thread % 8);",
                          .threads = 32,
                          .blocks = 3,
                          .output = {1 << 20, 5}});
  CHECK(got == Words{1 << 20 | 0xff, 5});
}

PROBE(sharedAtomics) {
  Words got = target.run({.body = R"(
    st_shared_quad(shared, thread == 0, 0, 0, -5, 0);
    bar_sync(0, 64);
    red_shared(shared, thread % 4 != 0, 1);
    red_shared(shared + 8, true, thread);
    const int32_t ticket = atom_shared(shared + 4, thread < 40, 2);
    if (thread < 40)
      output(4 + ticket / 2, 7);
    bar_sync(0, 64);
    if (thread >= 60)
      output(thread - 60, ld_shared(shared + 4 * (thread - 60)) + ticket);)",
                          .threads = 64,
                          .output = Words(44)});
  Words expected{48, 80, 2011, 0};
  expected.resize(44, 7);
  CHECK(got == expected);
}

} // namespace sparse_attn::probes

#include "support/Floats.h"
#include "tests/simulator/tests/Call.h"
#include "tests/unit/Catch.h"

#include <cmath>
#include <regex>

// Which tiles a kernel visits and masks, which no result of a sound run shows.
using namespace sparse_attn;
using namespace sparse_attn::simulator;

namespace {

/// Makes every score that passes through a mask NaN, whether it is kept or not.
Plan withPoisonedMasks(Plan plan) {
  const std::regex mask(R"(\? v\d+ : as_float\(0xff800000\))");
  REQUIRE(std::regex_search(plan.source, mask));
  plan.source = std::regex_replace(plan.source, mask, "? as_float(-1) : as_float(-1)");
  return plan;
}

bool isNaN(double value) { return std::isnan(value); }

/// One head of 64, and gives the values.
TensorView addQkv(Call &call, int64_t queries, int64_t keys) {
  fillNoise(call.input("q", bf16, {1, queries, 1, 64}), 1);
  fillNoise(call.input("k", bf16, {1, keys, 1, 64}), 2);
  TensorView v = call.input("v", bf16, {1, keys, 1, 64});
  fillNoise(v, 3);
  return v;
}

/// A weight of 0 times such a value is NaN, so a visit shows even if it masks everything.
void poisonRows(TensorView values, int64_t first, int64_t end) {
  values.data = addressOf(values, std::array<int64_t, 2>{0, first});
  values.sizes[1] = end - first;
  fill(values, [](auto) { return NAN; });
}

} // namespace

TEST_CASE("a block list holds no empty tile, and marks no full one as cut", "[tiles]") {
  Options options{.arch = GENERATE("sm_80", "sm_90a")};
  // The 128 queries are the last keys. Their document also has the keys from `first` to 256.
  const int64_t first = GENERATE(128, 129);
  CAPTURE(options.arch, first);
  Call call(parseProgram(R"(
    sparse_attn.program @p version 1 dims(B, S, N, H, D)
        inputs(%q: float[B, S, H, D], %k: float[B, N, H, D], %v: float[B, N, H, D], %ids: i32[B, N]) {
      %keys = documents %ids
      %out, %lse = attend %q, %k, %v over(%keys)
      return out = %out
    })",
                         "documents"),
            options);
  TensorView v = addQkv(call, 128, 640);
  // Bounds alone decide the tiles before the document. Those after it hold ids on both sides of 5.
  fill(call.input("ids", ElementType::I32, {1, 640}), [&](auto index) {
    const int64_t key = index[1];
    if (key < first)
      return 0.0;
    return key < 256 || key >= 512 ? 5 : double(key % 2 * 9);
  });
  poisonRows(v, 0, 128);
  poisonRows(v, 256, 512);

  const Plan plan = call.compile();
  CHECK(agrees(call.run(plan), call.reference()));
  const std::vector<double> poisoned = call.run(withPoisonedMasks(plan));
  if (first == 128)
    CHECK(agrees(poisoned, call.reference()));
  else
    CHECK(std::ranges::all_of(poisoned, isNaN));
}

TEST_CASE("a range visits no tile outside it, and masks none inside", "[tiles]") {
  Options options{.arch = GENERATE("sm_80", "sm_90a")};
  CAPTURE(options.arch);
  // The default window is 1024, which is whole tiles for one query.
  Call call("sliding_window", options);
  poisonRows(addQkv(call, 1, 1500), 0, 1500 - 1024);
  CHECK(agrees(call.run(withPoisonedMasks(call.compile())), call.reference()));

  Call cut("sliding_window", options);
  addQkv(cut, 2, 1500);
  CHECK(std::ranges::all_of(cut.run(withPoisonedMasks(cut.compile())), isNaN));
}

TEST_CASE("the longest context has its block list made in rounds", "[tiles]") {
  Options options{.arch = GENERATE("sm_80", "sm_90a")};
  CAPTURE(options.arch);
  Call call(parseProgram(R"(
    sparse_attn.program @p version 1 dims(B, S, N, H, D)
        inputs(%q: float[B, S, H, D], %kv: float[B, N, D]) {
      %near = window(300)
      %stripes = mask(%b, %h, %t, %s) {
        %period = arith.constant 400 : i32
        %width = arith.constant 250 : i32
        %phase = arith.remsi %s, %period : i32
        %kept = arith.cmpi slt, %phase, %width : i32
        yield %kept : i1
      }
      %keys = intersect %near, %stripes
      %out, %lse = attend %q, %kv, %kv over(%keys)
      return out = %out
    })",
                         "stripes"),
            options);
  // A row of the list takes more than half of the workspace, so each query tile is a round.
  constexpr int64_t keys = int64_t{1} << 30;
  fillNoise(call.input("q", bf16, {1, 300, 1, 8}), 1);
  TensorView last = call.input("kv", bf16, {1, keys, 8});
  last.data = addressOf(last, std::array<int64_t, 2>{0, keys - 600});
  last.sizes[1] = 600;
  fillNoise(last, 2);
  CHECK(agrees(call.run(call.compile()), call.reference()));
}

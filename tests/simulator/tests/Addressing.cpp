#include "support/Floats.h"
#include "tests/simulator/tests/Call.h"
#include "tests/unit/Catch.h"

#include <cmath>

// Inputs that a file cannot hold: tensors with strides, and with something beside them.
using namespace sparse_attn;
using namespace sparse_attn::simulator;

namespace {

/// With q = k = 0, the output is then the mean of j + 1 over the visible keys j.
void numberRows(const TensorView &values) {
  fill(values, [](auto index) { return double(index[1] + 1); });
}

void addList(Call &call, const std::vector<int> &list) {
  fill(call.input("indices", ElementType::I32, {1, 1, std::ssize(list)}),
       [&](auto index) { return list[index[2]]; });
}

void fillRowBefore(TensorView tensor, double value) {
  tensor.data = addressOf(tensor, std::array<int64_t, 2>{0, -1});
  tensor.sizes[1] = 1;
  fill(tensor, [&](auto) { return value; });
}

void checkAllAre(Call &call, double expected) {
  std::vector<double> out = call.run(call.compile());
  REQUIRE(!out.empty());
  CAPTURE(out.front(), out.back());
  CHECK(std::count(out.begin(), out.end(), expected) == std::ssize(out));
}

} // namespace

TEST_CASE("-1 is never an address", "[addressing]") {
  Options options{.arch = GENERATE("sm_80", "sm_90a")};
  CAPTURE(options.arch);
  SECTION("grouped-query") {
    Call call("sparse_gqa", options);
    call.input("q", bf16, {1, 1, 1, 64});
    fillRowBefore(call.input("k", bf16, {1, 4, 1, 64}, {}, 64), INFINITY);
    TensorView v = call.input("v", bf16, {1, 4, 1, 64}, {}, 64);
    numberRows(v);
    fillRowBefore(v, INFINITY);
    addList(call, {1, -1, -1, -1});
    checkAllAre(call, 2);
  }
  SECTION("latent") {
    Call call("sparse_mla", options);
    call.input("q", bf16, {1, 1, 64, 576});
    TensorView kv = call.input("kv", bf16, {1, 4, 576}, {}, 576);
    numberRows(kv);
    fillRowBefore(kv, INFINITY);
    addList(call, {1, -1, -1, -1});
    checkAllAre(call, 2);
  }
}

TEST_CASE("offsets have 64 bits", "[addressing]") {
  Options options{.arch = GENERATE("sm_80", "sm_90a")};
  CAPTURE(options.arch);
  constexpr int64_t far = int64_t(1) << 30;
  for (std::string program : {"causal", "sparse_gqa"}) {
    CAPTURE(program);
    Call call(program, options);
    call.input("q", bf16, {1, 1, 1, 64});
    call.input("k", bf16, {1, 3, 1, 64}, {3 * far, far, 64, 1});
    numberRows(call.input("v", bf16, {1, 3, 1, 64}, {3 * far, far, 64, 1}));
    if (program == "sparse_gqa")
      addList(call, {0, 1, 2});
    checkAllAre(call, 2);
  }
  Call latent("sparse_mla", options);
  latent.input("q", bf16, {1, 1, 64, 576});
  numberRows(latent.input("kv", bf16, {1, 3, 576}, {3 * far, far, 1}));
  addList(latent, {0, 1, 2});
  checkAllAre(latent, 2);
}

TEST_CASE("strided tensors give what contiguous copies give", "[addressing]") {
  Options options{.arch = GENERATE("sm_80", "sm_90a")};
  using Strides = std::vector<int64_t>;
  const Strides strides = GENERATE(Strides{40960, 384, 64, 1},  // A slice of a fused projection.
                                   Strides{8960, 64, 4480, 1},  // Heads before tokens.
                                   Strides{9999, 131, 65, 1},   // Rows that are not aligned.
                                   Strides{8960, 1, 4480, 70},  // Transposed.
                                   Strides{8960, -128, 64, 1}); // Reversed.
  CAPTURE(options.arch, strides);
  auto causal = [&](const Strides &layout) {
    auto call = std::make_unique<Call>("causal", options);
    unsigned seed = 0;
    for (const char *name : {"q", "k", "v"})
      fillNoise(call->input(name, bf16, {2, 70, 2, 64}, layout), ++seed);
    return call;
  };
  std::unique_ptr<Call> strided = causal(strides);
  CHECK(agrees(strided->run(strided->compile()), causal({})->reference()));
}

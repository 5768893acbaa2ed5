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

TEST_CASE("models take inputs that are not aligned", "[addressing]") {
  struct Input {
    const char *name;
    std::vector<int64_t> sizes;
    ElementType type = bf16;
  };
  constexpr ElementType f32 = ElementType::F32;
  const std::vector<Input> qwen{
      {"q", {2, 5, 4, 64}},      {"k", {2, 70, 2, 64}},      {"v", {2, 70, 2, 64}},
      {"gate", {2, 5, 4, 64}},   {"index_q", {2, 5, 4, 32}}, {"index_k", {2, 70, 32}},
      {"index_norm", {32}, f32}, {"cos", {70, 8}, f32},      {"sin", {70, 8}, f32}};
  const std::vector<Input> glm{{"q", {2, 5, 4, 128}},
                               {"kv", {2, 70, 128}},
                               {"index_q", {2, 5, 4, 32}},
                               {"index_k", {2, 70, 32}},
                               {"index_weights", {2, 5, 4}, f32},
                               {"index_gate", {2, 70, 32}},
                               {"index_bias", {4, 32}, f32}};
  const std::string program = GENERATE("qwen4_exp", "glm5_next");
  // The inputs before this one are aligned, so that tuned kernels meet the others.
  const int firstOdd = GENERATE(0, 3, 5);
  const int64_t step = GENERATE(1, 3);
  CAPTURE(program, firstOdd, step);

  Call call(program, {.arch = "sm_90a"});
  call.parameters = {{"budget", int64_t{16}}, {"index_fp8", int64_t{step == 1}}};
  int number = 0;
  for (const Input &input : program == "glm5_next" ? glm : qwen) {
    std::vector<int64_t> strides(input.sizes.size(), step);
    for (size_t axis = strides.size() - 1; axis > 0; --axis)
      strides[axis - 1] = strides[axis] * input.sizes[axis] + 1;
    if (number < firstOdd)
      strides.clear();
    fillNoise(call.input(input.name, input.type, input.sizes, strides), ++number);
  }
  CHECK(agrees(call.run(call.compile()), call.reference()));
}

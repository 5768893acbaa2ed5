#include "tests/unit/Catch.h"

#include <algorithm>
#include <array>
#include <sparse_attn/sparse_attn.hpp>

using namespace sparse_attn;

namespace {

using Names = std::vector<std::string>;

Names namesOf(const sparse_attn_tensor_info *const *tensors, size_t count) {
  Names names;
  for (size_t i = 0; i < count; ++i)
    names.emplace_back(tensors[i]->name);
  return names;
}
Names inputsOf(const Program &p) { return namesOf(p.info().inputs, p.info().num_inputs); }
Names outputsOf(const Program &p) { return namesOf(p.info().outputs, p.info().num_outputs); }

Tensor onCpu(const char *name, const float *data, const std::vector<int64_t> &sizes,
             const std::vector<int64_t> &strides = {}) {
  return makeTensor(name, data, SPARSE_ATTN_F32, DeviceId::cpu(), sizes, strides);
}

} // namespace

TEST_CASE("A backward reads and writes strided tensors", "[api]") {
  const auto [forward, backward] = Program::fromBuiltin("sparse_gqa").differentiate({"v"});
  const std::array<float, 2> zeros{};
  const std::array<float, 4> values{1, 2, 3, 4};
  const std::array<int32_t, 4> lists{1, -1, 0, 1};
  std::array<float, 4> out{};
  std::array<float, 2> lse{};
  Call call;
  call.inputs = {onCpu("q", zeros.data(), {1, 2, 1, 1}), onCpu("k", zeros.data(), {1, 2, 1, 1}),
                 onCpu("v", values.data(), {1, 2, 1, 2}),
                 makeTensor("indices", lists.data(), SPARSE_ATTN_I32, DeviceId::cpu(), {1, 2, 2})};
  call.outputs = {onCpu("out", out.data(), {1, 2, 1, 2}), onCpu("lse", lse.data(), {1, 2, 1})};
  forward.run(call);

  const std::array<float, 4> transposed{1, 10, 2, 20};
  std::array<float, 6> gradient{7, 7, 7, 7, 7, 7};
  call.inputs.insert(call.inputs.end(), call.outputs.begin(), call.outputs.end());
  call.inputs.push_back(onCpu("d_out", transposed.data(), {1, 2, 1, 2}, {4, 1, 4, 2}));
  call.outputs = {onCpu("d_v", &gradient[2], {1, 2, 1, 2})};
  backward.run(call);
  CHECK(gradient == std::array<float, 6>{7, 7, 5, 10, 6, 12});
}

TEST_CASE("A forward saves lists, and a backward reads no indexer", "[api]") {
  const auto [forward, backward] = Program::fromBuiltin("glm5_next").differentiate();
  CHECK(outputsOf(forward) == Names{"out", "lse", "indices", "saved_list_3"});
  CHECK(inputsOf(backward) == Names{"q", "kv", "saved_list_3", "out", "lse", "d_out"});
  CHECK(outputsOf(backward) == Names{"d_q", "d_kv"});
  CHECK(backward.info().num_parameters == forward.info().num_parameters);
}

TEST_CASE("The forward of all gradients serves the backward of each", "[api]") {
  for (const char *name : {"nsa", "deepseek_v4_csa", "qwen4_exp"}) {
    const Program program = Program::fromBuiltin(name);
    const auto [forward, whole] = program.differentiate({}, {"out", "lse"});
    Names known = inputsOf(forward);
    for (const Names &more : {outputsOf(forward), Names{"d_out", "d_lse"}})
      known.insert(known.end(), more.begin(), more.end());
    for (const std::string &gradient : outputsOf(whole))
      for (const char *output : {"out", "lse"})
        for (const std::string &input :
             inputsOf(program.differentiate({gradient.substr(2)}, {output}).second))
          CHECK(std::ranges::count(known, input) == 1);
  }
}

TEST_CASE("Derived programs have one text, which reads back", "[api]") {
  const Program program = Program::fromBuiltin("nsa");
  const std::string text = program.differentiate({"q", "v"}).second.info().text;
  CHECK(text == program.differentiate({"v", "q", "v"}, {"out"}).second.info().text);
  CHECK(outputsOf(Program::fromText(text)) == Names{"d_q", "d_v"});
  CHECK_THROWS_WITH(Program::fromText(text).differentiate(), says("no second derivatives"));
}

TEST_CASE("Gradients are traced to inputs", "[api]") {
  const Program program = Program::fromBuiltin("minimax_m3");
  CHECK(program.traceGradients() == std::vector{true, true, true, false, false});
  CHECK(program.traceGradients({"lse"}) == std::vector{true, true, false, false, false});

  int32_t reached = 0;
  CHECK(sparse_attn_program_trace_gradients(program.get(), nullptr, 0, &reached, 1) ==
        SPARSE_ATTN_INVALID_ARGUMENT);
  sparse_attn_program *forward = nullptr, *backward = nullptr;
  const char *none = nullptr;
  CHECK(sparse_attn_program_differentiate(program.get(), &none, 1, nullptr, 0, &forward,
                                          &backward) == SPARSE_ATTN_INVALID_ARGUMENT);
  CHECK(sparse_attn_program_differentiate(program.get(), nullptr, 1, nullptr, 0, &forward,
                                          &backward) == SPARSE_ATTN_INVALID_ARGUMENT);
  CHECK((!forward && !backward));
}

#include "tests/unit/CApiClient.h"
#include "tests/unit/Catch.h"

#include <array>
#include <cmath>
#include <future>
#include <map>
#include <span>
#include <sparse_attn/sparse_attn.hpp>

using namespace sparse_attn;

namespace {

/// Two queries over five keys with equal scores and the values 1 to 5.
struct CausalCall {
  Program program = Program::fromBuiltin("causal");
  std::array<float, 5> zeros{};
  std::array<float, 5> values{1, 2, 3, 4, 5};
  std::array<float, 2> out{};
  std::array<float, 2> lse{};
  Call call;

  CausalCall() {
    call.inputs = {makeTensor("q", zeros.data(), SPARSE_ATTN_F32, DeviceId::cpu(), {1, 2, 1, 1}),
                   makeTensor("k", zeros.data(), SPARSE_ATTN_F32, DeviceId::cpu(), {1, 5, 1, 1}),
                   makeTensor("v", values.data(), SPARSE_ATTN_F32, DeviceId::cpu(), {1, 5, 1, 1})};
    call.outputs = program.inferOutputs(call);
    call.outputs[0].data = out.data();
    call.outputs[1].data = lse.data();
  }
};

} // namespace

TEST_CASE("A C program runs on the CPU", "[api]") {
  std::array<float, 2> out{};
  std::array<float, 2> lse{};
  REQUIRE(runWindowFromC(2, out.data(), lse.data()) == SPARSE_ATTN_OK);
  CHECK(out == std::array{3.5F, 4.5F});
  CHECK(lse[0] == static_cast<float>(std::log(2.0)));

  CHECK(runWindowFromC(2.5, out.data(), lse.data()) == SPARSE_ATTN_INVALID_ARGUMENT);
  CHECK_THAT(sparse_attn_last_error(), says("parameter 'window' must be an integer"));
  CHECK(std::async(std::launch::async, [] { return std::string(sparse_attn_last_error()); })
            .get()
            .empty());
}

TEST_CASE("Every built-in program loads and describes itself", "[api]") {
  const std::vector<std::string> names = Program::builtinNames();
  REQUIRE_FALSE(names.empty());
  for (const std::string &name : names)
    CHECK(Program::fromBuiltin(name).info().name == name);

  const Program program = Program::fromText(Program::fromBuiltin("sparse_gqa").info().text);
  const sparse_attn_program_info &info = program.info();
  REQUIRE(info.num_inputs == 4);
  CHECK(info.inputs[0]->dtype == SPARSE_ATTN_ANY_FLOAT);
  CHECK(info.inputs[3]->dtype == SPARSE_ATTN_I32);
  REQUIRE(info.inputs[3]->rank == 3);
  CHECK(info.inputs[3]->shape[2] == std::string("K"));
  REQUIRE(info.num_parameters == 1);
  CHECK(info.parameters[0]->name == std::string("scale"));
  CHECK(info.parameters[0]->is_real == 1);
}

TEST_CASE("A program that cannot be had says why", "[api]") {
  CHECK_THROWS_WITH(Program::fromBuiltin("casual"), says("'casual'; there are:") && says("causal"));
  CHECK_THROWS_WITH(Program::fromFile("/no/such.mlir"), says("cannot read '/no/such.mlir'"));
  CHECK_THROWS_WITH(Program::fromFile("/"), says("cannot read '/'"));
  sparse_attn_program *program = nullptr;
  CHECK(sparse_attn_program_from_text("nonsense", 8, "mine.mlir", &program) ==
        SPARSE_ATTN_INVALID_PROGRAM);
  CHECK_THAT(sparse_attn_last_error(), says("mine.mlir:1:"));
  CHECK(program == nullptr);
}

TEST_CASE_METHOD(CausalCall, "A repeated call follows its addresses and strides", "[api]") {
  CHECK(program.workspaceSize(call) == 0);
  CHECK(program.remarks(call).empty());
  program.run(call);
  CHECK(out == std::array{2.5F, 3.0F});

  const std::vector<float> moved{2, 4, 6, 8, 10};
  call.inputs[2].data = const_cast<float *>(moved.data());
  program.run(call);
  CHECK(out == std::array{5.0F, 6.0F});

  call.inputs[2].data = &values[4];
  call.inputs[2].strides[1] = -1;
  program.run(call);
  CHECK(out == std::array{3.5F, 3.0F});
}

TEST_CASE_METHOD(CausalCall, "Empty tensors may be null", "[api]") {
  for (Tensor *tensor : {&call.inputs[1], &call.inputs[2]}) {
    tensor->sizes[1] = 0;
    tensor->data = nullptr;
  }
  out.fill(7);
  program.run(call);
  CHECK(out == std::array{0.0F, 0.0F});
  CHECK(lse[0] == -INFINITY);
}

TEST_CASE_METHOD(CausalCall, "A bad call is refused, also after a good one", "[api]") {
  program.run(call);
  auto refused = [&](const char *text) { CHECK_THROWS_WITH(program.run(call), says(text)); };
  Tensor &k = call.inputs[1];
  SECTION("mixed devices") {
    k.device_type = SPARSE_ATTN_CUDA;
    refused("input 'k' must be on cpu, as 'q' is, but is on cuda:0");
  }
  SECTION("no device") {
    k.device_type = 0;
    refused("input 'k' must be on SPARSE_ATTN_CPU or SPARSE_ATTN_CUDA");
  }
  SECTION("no dtype") {
    k.dtype = 0;
    refused("has dtype 0");
  }
  SECTION("rank") {
    k.rank = 100;
    refused("input 'k' must have a rank from 0 to 8");
  }
  SECTION("no name") {
    k.name = nullptr;
    refused("input 1 must have a name");
  }
  SECTION("no data") {
    k.data = nullptr;
    refused("input 'k' has shape [1, 5, 1, 1], but its data is null");
  }
  SECTION("no outputs") {
    call.outputs.clear();
    refused("missing outputs; causal needs all of: out, lse");
  }
  SECTION("parameter twice") {
    call.parameters = {{"scale", 1}, {"scale", 1}};
    refused("parameter 'scale' is given twice");
  }
}

TEST_CASE_METHOD(CausalCall, "The call struct is checked, and may be a later version's", "[api]") {
  struct {
    sparse_attn_call call = SPARSE_ATTN_CALL_INIT;
    int64_t option = 0;
  } later;
  later.call.struct_size = sizeof later;
  later.call.num_inputs = 3;
  CHECK(sparse_attn_prepare(program.get(), &later.call) == SPARSE_ATTN_INVALID_ARGUMENT);
  later.call.inputs = call.inputs.data();
  CHECK(sparse_attn_prepare(program.get(), &later.call) == SPARSE_ATTN_OK);
  CHECK(sparse_attn_prepare(nullptr, &later.call) == SPARSE_ATTN_INVALID_ARGUMENT);
  CHECK(sparse_attn_prepare(program.get(), nullptr) == SPARSE_ATTN_INVALID_ARGUMENT);
  CHECK(sparse_attn_infer_outputs(program.get(), &later.call, call.outputs.data(), 1) ==
        SPARSE_ATTN_INVALID_ARGUMENT);
  later.call.deterministic = 2;
  CHECK(sparse_attn_prepare(program.get(), &later.call) == SPARSE_ATTN_INVALID_ARGUMENT);
  later.call.deterministic = 1;
  CHECK(sparse_attn_prepare(program.get(), &later.call) == SPARSE_ATTN_OK);
  later.option = 1;
  CHECK(sparse_attn_prepare(program.get(), &later.call) == SPARSE_ATTN_UNSUPPORTED);
  later.call.struct_size = 0;
  CHECK(sparse_attn_prepare(program.get(), &later.call) == SPARSE_ATTN_INVALID_ARGUMENT);
}

TEST_CASE_METHOD(CausalCall, "Threads share a program", "[api]") {
  auto work = [&](int64_t keys) {
    std::array<float, 4> results{};
    Call own = call;
    own.inputs[1].sizes[1] = own.inputs[2].sizes[1] = keys;
    own.outputs[0].data = results.data();
    own.outputs[1].data = &results[2];
    for (int i = 0; i < 10; ++i)
      program.run(own);
    return results[1];
  };
  std::vector<std::future<float>> means;
  for (int64_t keys = 1; keys <= 5; ++keys)
    means.push_back(std::async(std::launch::async, work, keys));
  for (size_t i = 0; i < means.size(); ++i)
    CHECK(means[i].get() == static_cast<float>(i + 2) / 2);
}

TEST_CASE_METHOD(CausalCall, "A program with views says which inputs it writes", "[api]") {
  const Program derived = program.withViews("keys=paged,k=e4m3,append,status");
  std::map<std::string, std::pair<sparse_attn_dtype, bool>> inputs;
  for (const sparse_attn_tensor_info *input :
       std::span(derived.info().inputs, derived.info().num_inputs))
    inputs[input->name] = {input->dtype, input->is_written != 0};
  CHECK(inputs.at("k") == std::pair<sparse_attn_dtype, bool>(SPARSE_ATTN_E4M3, true));
  CHECK(inputs.at("status").second);
  CHECK(!inputs.at("new_k").second);
  CHECK(Program::fromText(derived.info().text).info().num_inputs == inputs.size());

  sparse_attn_program *none = nullptr;
  CHECK(sparse_attn_program_with_views(program.get(), "keys=", &none) ==
        SPARSE_ATTN_INVALID_ARGUMENT);
  CHECK(sparse_attn_program_with_views(program.get(), nullptr, &none) ==
        SPARSE_ATTN_INVALID_ARGUMENT);
  CHECK(!none);
}

#include "tests/unit/Catch.h"
#include "tests/unit/Fixtures.h"

#include <cmath>

using namespace sparse_attn;
using namespace sparse_attn::test;

namespace {

NamedTensor named(std::string_view name, ElementType type, const std::vector<int64_t> &sizes) {
  return {name, contiguousTensor(name, type, sizes)};
}

struct ToyCall {
  Signature signature = toySignature();
  std::vector<NamedTensor> inputs{named("k", ElementType::F16, {9, 2, 16}),
                                  named("q", ElementType::F16, {3, 4, 16}),
                                  named("blocks", ElementType::Bool, {3})};
  std::vector<NamedTensor> outputs{named("out", ElementType::F16, {3, 4, 16}),
                                   named("lse", ElementType::F32, {3, 4})};
  Bindings parameters;

  TensorView &k() { return inputs[0].view; }
  TensorView &q() { return inputs[1].view; }
  TensorView &out() { return outputs[0].view; }

  Problem bind() const {
    Problem problem = bindInputs(signature, inputs, parameters);
    bindOutputs(signature, outputs, problem);
    return problem;
  }

  std::string error() const {
    try {
      bind();
    } catch (const Failure &failure) {
      return failure.what();
    }
    return "accepted";
  }
};

} // namespace

TEST_CASE_METHOD(ToyCall, "Inputs bind dimensions, defaults and output shapes", "[binding]") {
  const Problem problem = bindInputs(signature, inputs, {});
  CHECK(problem.floatType == ElementType::F16);
  CHECK(problem.symbols.at("N") == Number(int64_t{9}));
  CHECK(problem.symbols.at("scale") == Number(0.25));
  CHECK(toString(sizesOf(problem.inputs[0])) == "[3, 4, 16]");
  CHECK(toString(sizesOf(problem.outputs[1])) == "[3, 4]");
  CHECK(problem.outputs[1].type == ElementType::F32);
}

TEST_CASE_METHOD(ToyCall, "A wrong tensor is refused by name", "[binding]") {
  SECTION("missing") {
    inputs.pop_back();
    CHECK(error() == "missing input 'blocks' of shape [ceildiv(N, block)]; got: k, q");
  }
  SECTION("unknown") {
    inputs[0].name = "key";
    CHECK(error() == "unknown input 'key'; the inputs of toy are: q, k, blocks");
  }
  SECTION("twice") {
    inputs.push_back(inputs[0]);
    CHECK(error() == "input 'k' is given twice");
  }
  SECTION("rank") {
    q().rank = 2;
    CHECK(error() == "input 'q' must have rank 3, as [S, H, D], but has rank 2");
  }
  SECTION("not a float") {
    q().type = ElementType::I32;
    CHECK(error() == "input 'q' must be bf16, f16 or f32, but is i32");
  }
  SECTION("mixed floats") {
    k().type = ElementType::BF16;
    CHECK(error() == "input 'k' must be f16, as 'q' is, but is bf16");
  }
  SECTION("fixed type") {
    inputs[2].view.type = ElementType::I32;
    CHECK(error() == "input 'blocks' must be bool, but is i32");
  }
  SECTION("dimension") {
    k().sizes[2] = 8;
    CHECK_THAT(error(), says("axis 2 of input 'k' must be D = 16 (from axis 2 of 'q'), but is 8"));
  }
  SECTION("computed size") {
    inputs[2].view.sizes[0] = 2;
    CHECK_THAT(error(), says("must be ceildiv(N, block) = 3 (N = 9, block = 4), but is 2"));
  }
  SECTION("negative size") {
    k().sizes[0] = -1;
    CHECK_THAT(error(), says("'k' has shape [-1, 2, 16], but no size may be negative"));
  }
  SECTION("huge size") {
    k().sizes[0] = int64_t{1} << 60;
    CHECK_THAT(error(), says("overflows 64 bits"));
  }
  SECTION("huge stride") {
    k().strides[0] = int64_t{1} << 60;
    CHECK_THAT(error(), says("on axis 0, so its offsets overflow"));
  }
  SECTION("address inside an element") {
    q().data = fakeAddress(0x1001);
    CHECK(error() == "'q' is f16, so its address must be a multiple of 2, but it is 0x1001");
  }
  SECTION("missing output") {
    outputs.pop_back();
    CHECK_THAT(error(), says("missing output 'lse'"));
  }
  SECTION("output size") {
    out().sizes[0] = 2;
    CHECK_THAT(error(), says("axis 0 of output 'out' must be S = 3 (from axis 0 of 'q')"));
  }
  SECTION("output type") {
    out().type = ElementType::F32;
    CHECK(error() == "output 'out' must be f16, but is f32");
  }
}

TEST_CASE_METHOD(ToyCall, "Only an output may not overlap itself", "[binding]") {
  k().strides = {0, 0, 1};
  out().strides = {-16, 48, 1};
  CHECK(error() == "accepted");
  out().strides = {16, 47, 1};
  CHECK_THAT(error(), says("output 'out' must not overlap itself"));
  out().strides = {0, 16, 1};
  CHECK_THAT(error(), says("output 'out' must not overlap itself"));
}

TEST_CASE_METHOD(ToyCall, "Parameters take their declared type", "[binding]") {
  parameters = {{"block", 3.0}, {"scale", int64_t{2}}};
  CHECK(bind().symbols.at("block") == Number(int64_t{3}));
  CHECK(bind().symbols.at("scale") == Number(2.0));
  parameters = {{"block", 3.5}};
  CHECK(error() == "parameter 'block' must be an integer, but is 3.5");
  parameters = {{"block", 1e30}};
  CHECK_THAT(error(), says("below 2^53"));
  parameters = {{"scale", std::nan("")}};
  CHECK(error() == "parameter 'scale' must be finite, but is nan");
  parameters = {{"S", 3.0}};
  CHECK(error() == "unknown parameter 'S'; the parameters of toy are: block, scale");
  parameters = {};
  signature.parameters[0].defaultValue.reset();
  CHECK(error() == "missing parameter 'block', which has no default");
}

TEST_CASE_METHOD(ToyCall, "A requirement speaks before the arithmetic it protects", "[binding]") {
  k().sizes[1] = 3;
  CHECK(error() == "G must divide H (G = 3, H = 4)");
  parameters = {{"block", int64_t{0}}};
  CHECK(error() == "block must be positive (block = 0)");
  q().sizes[2] = k().sizes[2] = 0;
  CHECK(error() == "D must be positive (D = 0)");
}

TEST_CASE("Dimensions alone make a problem", "[binding]") {
  const Signature signature = toySignature();
  auto bind = [&](const Bindings &dimensions) {
    return bindShapes(signature, dimensions, {}, ElementType::BF16);
  };
  CHECK(toString(sizesOf(bind({{"S", int64_t{7}}}).inputs[1])) == "[7, 2, 16]");
  CHECK_THROWS_WITH(bind({{"Q", int64_t{1}}}), says("unknown dimension 'Q'"));
  CHECK_THROWS_WITH(bind({{"S", int64_t{-1}}}), says("dimension 'S' must not be negative"));
}

TEST_CASE("Only an empty tensor may be null, and outputs stand alone", "[binding]") {
  const Signature signature = toySignature();
  Problem problem = bindShapes(signature, {{"N", int64_t{0}}}, {}, ElementType::BF16);
  auto check = [&] { checkAddresses(signature, problem.inputs, problem.outputs); };
  CHECK_THROWS_WITH(check(), "input 'q' has shape [4, 4, 16], but its data is null");
  problem.inputs[0].data = problem.outputs[0].data = fakeAddress(0x1000);
  problem.outputs[1].data = fakeAddress(0x3000);
  CHECK_THROWS_WITH(check(), says("output 'out' must not share memory with 'q'"));
  problem.outputs[0].data = fakeAddress(0x2000);
  CHECK_NOTHROW(check());
}

TEST_CASE("Tensors fall into alignment classes", "[binding]") {
  auto classOf = [](uintptr_t address, std::array<int64_t, 2> sizes,
                    std::array<int64_t, 2> strides) {
    return alignmentName(alignmentOf({fakeAddress(address),
                                      ElementType::BF16,
                                      2,
                                      {sizes[0], sizes[1]},
                                      {strides[0], strides[1]}}));
  };
  CHECK(classOf(16, {3, 8}, {24, 1}) == "vectorised");
  CHECK(classOf(16, {3, 8}, {0, 1}) == "vectorised");
  CHECK(classOf(16, {1, 8}, {-7, 1}) == "vectorised");
  CHECK(classOf(2, {0, 8}, {3, 5}) == "vectorised");
  CHECK(classOf(8, {3, 8}, {8, 1}) == "contiguous");
  CHECK(classOf(16, {3, 8}, {12, 1}) == "contiguous");
  CHECK(classOf(16, {3, 8}, {-8, 1}) == "contiguous");
  CHECK(classOf(16, {3, 12}, {16, 1}) == "contiguous");
  CHECK(classOf(16, {3, 1}, {8, 9}) == "contiguous");
  CHECK(classOf(16, {3, 8}, {16, 2}) == "strided");
}

TEST_CASE("A sweep over lengths makes one specialisation for each bucket", "[binding]") {
  const Signature signature = toySignature();
  std::set<std::string> variants;
  for (int64_t length = 0; length <= 256; ++length)
    variants.insert(toString(specializationOf(
        signature, bindShapes(signature, {{"S", length}}, {}, ElementType::BF16), "sm_80")));
  REQUIRE(variants.size() == 2);
  CHECK(*variants.begin() ==
        "sm_80, bf16, D = 16, G = 2, H = 4, block = 4, [less(S, 5)] = 0, blocks strided, "
        "k vectorised, lse contiguous, out vectorised, q vectorised");
}

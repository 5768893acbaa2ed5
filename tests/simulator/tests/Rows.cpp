// The row-wise kernels against the interpreter, and FP8 rounding against plain loops.
#include "support/Floats.h"
#include "tests/simulator/tests/Call.h"
#include "tests/unit/Catch.h"

#include <fmt/format.h>

#include <cmath>

using namespace sparse_attn;
using namespace sparse_attn::simulator;

namespace {

using Sizes = std::map<std::string, int64_t>;

/// Of every input: contiguous, with an odd pitch of rows, or with gaps between channels.
enum class Memory { Packed, Unaligned, Strided };

struct Setting {
  ElementType type = bf16;
  Memory memory = Memory::Packed;
  std::string arch = "sm_90a";
};

/// A program, with noise in all its inputs.
class RowCall : public Call {
public:
  RowCall(std::string_view inputs, std::string_view body, const Sizes &sizes,
          const Setting &setting = {})
      : RowCall(parse(inputs, body, sizes), sizes, setting) {
    UNSCOPED_INFO(body);
  }

  /// Compares the first output with the interpreter's.
  void check(size_t kernels = 1) {
    Plan plan = compile();
    size_t count = 0;
    for (const Plan::Stage &stage : plan.stages)
      count += stage.kernels.size();
    CHECK(count == kernels);
    std::vector<double> got = run(plan);
    std::vector<double> expected = reference();
    REQUIRE(got.size() == expected.size());
    double error = 0;
    double norm = 0;
    for (size_t i = 0; i < got.size(); ++i) {
      if (!std::isfinite(expected[i]) &&
          (got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i]))))
        continue;
      error += (got[i] - expected[i]) * (got[i] - expected[i]);
      norm += std::isfinite(expected[i]) ? expected[i] * expected[i] : 0;
    }
    double tolerance = type == bf16 ? 5e-3 : type == ElementType::F16 ? 1e-3 : 1e-5;
    CHECK(std::sqrt(error) <= tolerance * std::sqrt(norm));
  }

  std::map<std::string, TensorView> tensors;

private:
  static ParsedProgram parse(std::string_view inputs, std::string_view body, const Sizes &sizes) {
    std::vector<std::string> names;
    for (const auto &[name, size] : sizes)
      names.push_back(name);
    return parseProgram(
        fmt::format("sparse_attn.program @rows version 1 dims({}) inputs({}) {{\n{}\n}}",
                    fmt::join(names, ", "), inputs, body),
        "rows.mlir");
  }

  RowCall(const ParsedProgram &program, const Sizes &sizes, const Setting &setting)
      : Call(program, {.arch = setting.arch}), type(setting.type) {
    Problem problem = bindShapes(program.signature, {sizes.begin(), sizes.end()}, {}, type);
    unsigned seed = 0;
    for (const TensorView &shape : problem.inputs) {
      std::vector<int64_t> strides(shape.rank, setting.memory == Memory::Strided ? 3 : 1);
      for (int axis = shape.rank - 1; axis-- > 0;)
        strides[axis] = strides[axis + 1] * shape.sizes[axis + 1] +
                        (setting.memory == Memory::Unaligned ? 1 : 0);
      const std::string &name = program.signature.inputs[seed++].name;
      std::span<const int64_t> lengths = sizesOf(shape);
      tensors[name] = input(name, shape.type, {lengths.begin(), lengths.end()}, strides, 1);
      fillNoise(tensors[name], seed);
    }
  }

  ElementType type;
};

constexpr std::string_view keys = "%x: float[B, N, G, D]";
constexpr std::string_view tables = "%cos: f32[T, R], %sin: f32[T, R]";

std::string giving(std::string_view op) { return fmt::format("%y = {}\nreturn y = %y", op); }

} // namespace

TEST_CASE("rows of any width are normalised", "[rows]") {
  const int64_t width = GENERATE(1, 3, 8, 72, 128, 1000, 1024);
  CAPTURE(width);
  RowCall("%x: float[B, N, G, D], %w: float[D]", giving("rms_norm %x weight(1 + %w) eps(1.0e-2)"),
          {{"B", 2}, {"N", 11}, {"G", 3}, {"D", width}},
          {.type = width % 3 == 0 ? ElementType::F32 : bf16})
      .check();
}

TEST_CASE("every pairing of channels is rotated", "[rows]") {
  // The width, the first channel and the pairs: partners in one lane, in another, and in another
  // step; whole vectors and single channels.
  const auto [width, first, pairs] = GENERATE(table<int64_t, int64_t, int64_t>(
      {{2, 0, 1}, {128, 0, 32}, {512, 448, 32}, {640, 16, 296}, {80, 4, 6}, {77, 3, 35}}));
  const std::string kind = GENERATE("interleaved", "half_split");
  CAPTURE(width, first, pairs, kind);
  RowCall(fmt::format("{}, {}", keys, tables),
          giving(fmt::format("rope {} %x cos(%cos) sin(%sin) channel({}) offset(2) {}", kind, first,
                             first % 8 == 0 ? "" : "inverse")),
          {{"B", 2}, {"N", 9}, {"G", 2}, {"D", width}, {"T", 11}, {"R", pairs}},
          {.type = ElementType::F16})
      .check();
}

TEST_CASE("keys are pooled over any window", "[rows]") {
  const auto [stride, window, width, tokens] =
      GENERATE(table<int, int, int64_t, int64_t>({{1, 1, 8, 5},
                                                  {4, 4, 128, 75},
                                                  {3, 37, 5, 50},
                                                  {128, 128, 512, 300},
                                                  {1500, 4096, 16, 4600}}));
  const std::string kind = GENERATE("mean %x", "max %x", "softmax %x gate(%g) bias(%b)");
  CAPTURE(stride, window, width, kind);
  RowCall(kind.starts_with("softmax")
              ? fmt::format("{}, %g: float[B, N, G, D], %b: f32[{}, D]", keys, window)
              : std::string(keys),
          giving(fmt::format("pool {} stride({}) window({})", kind, stride, window)),
          {{"B", 2}, {"N", tokens}, {"G", width > 100 ? 1 : 2}, {"D", width}},
          {.type = stride % 3 == 0 ? ElementType::F32 : bf16})
      .check();
}

TEST_CASE("a pool takes gates that are huge or -inf, and NaN in a maximum", "[rows]") {
  const int stride = GENERATE(4, 512);
  const Sizes sizes{{"B", 1}, {"N", 3 * stride}, {"G", 1}, {"D", 8}};
  RowCall gated("%x: float[B, N, G, D], %g: float[B, N, G, D]",
                giving(fmt::format("pool softmax %x gate(%g) stride({})", stride)), sizes);
  fill(gated.tensors["g"], [&](auto index) {
    return index[1] % stride < stride - 1 - index[3] % 3
               ? -INFINITY
               : 1e4 * double(index[3] - 4 + index[1] % 2);
  });
  // With no finite gate, a softmax is NaN.
  storeElement(gated.tensors["g"], {{0, stride - 1, 0, 0}}, -INFINITY);
  gated.check();

  RowCall largest(keys, giving(fmt::format("pool max %x stride({})", stride)), sizes);
  storeElement(largest.tensors["x"], {{0, stride + 1, 0, 2}}, NAN);
  largest.check();
}

TEST_CASE("a pool, a norm and a rope are one kernel, with any strides", "[rows]") {
  const auto [width, memory] = GENERATE(table<int64_t, Memory>({{128, Memory::Packed},
                                                                {1024, Memory::Packed},
                                                                {68, Memory::Packed},
                                                                {128, Memory::Unaligned},
                                                                {128, Memory::Strided}}));
  const int64_t tokens = GENERATE(0, 3, 43);
  CAPTURE(width, memory, tokens);
  RowCall(fmt::format("%x: float[B, N, D], %g: float[B, N, D], %b: float[4, D], %w: f32[{}], {}",
                      width / 2, tables),
          R"(%p = pool softmax %x gate(%g) bias(%b) stride(4) window(8) split
             %n = rms_norm %p weight(%w) eps(1.0e-6)
             %y = rope interleaved %n cos(%cos) sin(%sin) channel(floordiv(D, 2) - 32)
             return y = %y)",
          {{"B", 2}, {"N", tokens}, {"D", width}, {"T", 43}, {"R", 16}}, {.memory = memory})
      .check();
}

TEST_CASE("there may be more than 65535 pools", "[rows]") {
  RowCall("%x: float[B, N, D]", giving("pool mean %x stride(2)"),
          {{"B", 1}, {"N", 140001}, {"D", 1}})
      .check();
}

TEST_CASE("a row's offset has 64 bits", "[rows]") {
  constexpr int64_t far = int64_t(1) << 31;
  Call call(parseProgram(R"(sparse_attn.program @far version 1 dims(B, N, D)
                              inputs(%x: float[B, N, D]) {
                            %y = pool mean %x stride(3)
                            return y = %y
                          })",
                         "far.mlir"),
            {});
  fill(call.input("x", bf16, {1, 3, 8}, {3 * far, far, 1}), [](auto index) { return index[1]; });
  CHECK(call.run(call.compile()) == std::vector<double>(8, 1));
}

TEST_CASE("gates weigh heads or channels", "[rows]") {
  const int64_t width = GENERATE(7, 256);
  RowCall call("%x: float[B, N, G, D], %z: float[B, N, G, D], %a: f32[B, N, G], "
               "%c: float[B, N, G, D]",
               "%s = gate (%x, %a), (%z, %c)\n%y = rms_norm %s eps(1.0e-6)\nreturn y = %y",
               {{"B", 2}, {"N", 5}, {"G", 3}, {"D", width}});
  storeElement(call.tensors["a"], {{0, 1, 2}}, -INFINITY);
  storeElement(call.tensors["a"], {{1, 1, 2}}, 200);
  call.check();
}

TEST_CASE("a chain after an attend runs in place", "[rows]") {
  const std::string step =
      GENERATE("rope half_split %o cos(%cos) sin(%sin) channel(24) inverse",
               "rope interleaved %o cos(%cos) sin(%sin) channel(1)", "rms_norm %o eps(1.0e-6)");
  const std::string arch = GENERATE("sm_80", "sm_90a");
  const bool rotates = step.starts_with("rope");
  Sizes sizes{{"B", 1}, {"S", 9}, {"N", 20}, {"G", 2}, {"D", 64}};
  if (rotates)
    sizes.insert({{"T", 20}, {"R", 16}});
  RowCall call(fmt::format("%q: float[B, S, G, D], {}{}{}", keys, rotates ? ", " : "",
                           rotates ? tables : ""),
               "%keys = causal\n%o, %lse = attend %q, %x, %x over(%keys)\n" + giving(step), sizes,
               {.arch = arch});
  for (const Plan::Temporary &temporary : call.compile().temporaries)
    CHECK(temporary.shape.size() < 4);
  call.check(2);
}

TEST_CASE("a chain after a gate that the attends compute runs in place", "[rows]") {
  RowCall call("%x: float[B, N, G, D], %a: f32[B, N, G]",
               R"(%keys = causal
                  %o, %lse = attend %x, %x, %x over(%keys)
                  %s = gate (%o, %a)
                  %y = rms_norm %s eps(1.0e-6)
                  return y = %y)",
               {{"B", 1}, {"N", 20}, {"G", 2}, {"D", 64}});
  for (const Plan::Temporary &temporary : call.compile().temporaries)
    CHECK(temporary.shape.size() < 4);
  call.check(2);
}

TEST_CASE("scores are pooled", "[rows]") {
  const auto [stride, window, tokens] = GENERATE(
      table<int, int, int64_t>({{1, 1, 300}, {3, 7, 100}, {128, 128, 4400}, {600, 4096, 5000}}));
  const std::string kind = GENERATE("mean", "max");
  CAPTURE(stride, window, kind);
  RowCall(stride == 1   ? "%x: f32[S, N]"
          : stride == 3 ? "%x: f32[2, S, N]"
                        : "%x: f32[2, S, 2, N]",
          giving(fmt::format("pool {} %x stride({}) window({})", kind, stride, window)),
          {{"S", 3}, {"N", tokens}}, {.type = ElementType::F32})
      .check();
}

TEST_CASE("rows are quantised as IEEE division rounds them", "[rows]") {
  const auto [width, type, arch] = GENERATE(table<int64_t, ElementType, std::string>(
      {{128, bf16, "sm_90a"}, {128, bf16, "sm_80"}, {37, ElementType::F32, "sm_90a"}}));
  CAPTURE(width, arch);
  // The pooled keys are also returned, so the test has what the kernel rounded.
  RowCall call("%q: float[B, S, H, D], %x: float[B, N, D]",
               R"(%k = pool mean %x stride(2)
                  %scores = score %q, %k fp8(1)
                  return k = %k, scores = %scores)",
               {{"B", 2}, {"S", 1}, {"H", 4}, {"N", 600}, {"D", width}},
               {.type = type, .arch = arch});
  // Rows of every magnitude, down to those whose scale is the least.
  const TensorView x = call.tensors["x"];
  fill(x, [&](auto index) {
    return index[1] < 2 ? 0 : std::ldexp(loadElement(x, index), int(index[1] / 2 % 50) - 25);
  });
  const Plan plan = call.compile();
  const std::vector<double> pooled = call.run(plan);
  const auto found = std::ranges::find_if(plan.temporaries, [](const Plan::Temporary &temporary) {
    return temporary.name.ends_with("_values") && temporary.shape.size() == 3;
  });
  REQUIRE(found != plan.temporaries.end());
  const std::string stem = found->name.substr(0, found->name.rfind('_'));

  std::vector<double> values;
  std::vector<double> scales;
  for (auto row = pooled.begin(); row != pooled.end(); row += width) {
    float largest = 1e-4F;
    for (double value : std::span(row, width))
      largest = std::max(largest, std::abs(float(value)));
    scales.push_back(largest / 448);
    for (double value : std::span(row, width))
      values.push_back(roundTo(ElementType::E4M3, float(value) / float(scales.back())));
  }
  CHECK(call.temporary(plan, stem + "_scales") == scales);
  const bool equal = call.temporary(plan, stem + "_values") == values;
  CHECK(equal);
}

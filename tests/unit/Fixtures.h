#pragma once

#include "runtime/Binding.h"
#include "support/Plan.h"

#include <cstdlib>
#include <filesystem>

namespace sparse_attn::test {

inline std::vector<Expr> shape(std::initializer_list<std::string_view> sizes) {
  std::vector<Expr> exprs;
  for (const std::string_view size : sizes)
    exprs.push_back(Expr::parse(size));
  return exprs;
}

/// q[S,H,D], k[N,G,D] and blocks[ceildiv(N, block)] give out[S,H,D] and lse[S,H].
inline Signature toySignature() {
  auto tensor = [](std::string name, std::optional<ElementType> type, std::vector<Expr> sizes,
                   Alignment useful) {
    return Signature::Tensor{std::move(name), type, std::move(sizes), useful, {}, {}};
  };
  Signature signature;
  signature.name = "toy";
  signature.dimensions = {{"S", false, Expr(4), false},
                          {"N", false, Expr::name("S"), false},
                          {"H", false, Expr(4), true},
                          {"G", false, Expr(2), true},
                          {"D", false, Expr(16), true}};
  signature.parameters = {{"block", false, Expr(4), true},
                          {"scale", true, Expr::parse("1 / sqrt(D)"), false}};
  signature.inputs = {
      tensor("q", {}, shape({"S", "H", "D"}), Alignment::Vectorised),
      tensor("k", {}, shape({"N", "G", "D"}), Alignment::Vectorised),
      tensor("blocks", ElementType::Bool, shape({"ceildiv(N, block)"}), Alignment::Strided)};
  signature.outputs = {tensor("out", {}, shape({"S", "H", "D"}), Alignment::Vectorised),
                       tensor("lse", ElementType::F32, shape({"S", "H"}), Alignment::Contiguous)};
  signature.requirements = {{Expr::parse("less(0, D)"), "D must be positive"},
                            {Expr::parse("less(0, block)"), "block must be positive"},
                            {Expr::parse("less(mod(H, G), 1)"), "G must divide H"}};
  signature.buckets = {Expr::parse("less(S, 5)")};
  return signature;
}

/// Two kernels that between them use every kind of argument.
inline Plan toyPlan() {
  using Kind = Plan::Argument::Kind;
  auto number = [](Kind kind, int offset, std::string_view value) {
    return Plan::Argument{kind, offset, "", 0, Expr::parse(value), {}, {}, {}};
  };
  Plan::Kernel attend;
  attend.name = "attend";
  attend.schedule = "toy";
  attend.tuned = true;
  attend.threads = 128;
  attend.sharedBytes = 100000;
  attend.blocks = Expr::parse("S * H");
  attend.argumentBytes = 192;
  attend.arguments = {{Kind::TensorMap, 0, "k", 0, {}, {64, 1, 64}, {}, {}},
                      {Kind::Address, 128, "out", 0, {}, {}, {}, {}},
                      {Kind::Stride, 136, "q", 0, {}, {}, {}, {}},
                      {Kind::Address, 144, "_list", 0, {}, {}, {}, {}},
                      number(Kind::Int32, 152, "N"),
                      number(Kind::Float32, 156, "scale"),
                      number(Kind::Int64, 160, "-_sms")};
  attend.clears = {"_count"};

  Plan::Kernel chunk;
  chunk.name = "chunk";
  chunk.threads = 32;
  chunk.blocks = Expr::parse("min(3, S - 3 * _round)");
  chunk.argumentBytes = 4;
  chunk.arguments = {number(Kind::Int32, 0, "3 * _round")};

  const Signature signature = toySignature();
  Plan plan;
  plan.specialization =
      specializationOf(signature, bindShapes(signature, {}, {}, ElementType::BF16), "sm_90a");
  plan.guards = {{Expr::parse("less(G, 100)"), "too many KV heads"}};
  plan.temporaries = {{"_count", ElementType::I32, shape({"S"})},
                      {"_list", ElementType::I32, shape({"S", "N"})}};
  plan.stages = {{1, {attend}}, {Expr::parse("ceildiv(S, 3)"), {chunk}}};
  plan.source = R"(
struct alignas(64) Arguments { char map[128]; float *out; long long rest[7]; };
extern "C" __global__ void attend(const __grid_constant__ Arguments a) { *a.out = 1; }
extern "C" __global__ void chunk(int) {}
)";
  plan.remarks = {"a \"remark\""};
  return plan;
}

class TemporaryFolder {
public:
  TemporaryFolder() {
    std::string name = std::filesystem::temp_directory_path() / "sparse-attn-test-XXXXXX";
    if (!mkdtemp(name.data()))
      throw std::runtime_error("cannot create " + name);
    path = name;
  }
  TemporaryFolder(const TemporaryFolder &) = delete;
  TemporaryFolder &operator=(const TemporaryFolder &) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::filesystem::path path;
};

/// An address that nothing reads.
inline void *fakeAddress(uintptr_t value) {
  return reinterpret_cast<void *>(value); // NOLINT(performance-no-int-to-ptr)
}

} // namespace sparse_attn::test

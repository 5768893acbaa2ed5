#include "compiler/Interpreter/Ranking.h"
#include "compiler/Interpreter/Rounding.h"
#include "support/Floats.h"
#include "tests/unit/Catch.h"
#include "tools/common/Check.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

using namespace sparse_attn;
using namespace sparse_attn::tools;
using interpreter::Ranking;

namespace {

using Entries = std::vector<int64_t>;
using Values = std::vector<double>;

Ranking rank(const Values &scores, double slack, int64_t k, std::optional<double> p = {}) {
  Ranking ranking(k, p);
  for (size_t i = 0; i < scores.size(); ++i)
    ranking.add(int64_t(i), scores[i], slack, /*forced=*/false);
  return ranking;
}

bool allows(const Ranking &ranking, const Entries &entries) {
  return ranking.findFault(entries).empty();
}

/// Attention over the best 8 pools of 4 tokens and the tail.
Job layer(bool fp8, bool returnsList, int64_t queries = 8) {
  std::string text =
      fmt::format(R"(
    sparse_attn.program @layer version 1 dims(B = 1, S, N = 402, H = 2, D = 64, Hi = 8)
        inputs(%q: float[B, S, H, D], %kv: float[B, N, D], %iq: float[B, S, Hi, D],
               %ik: float[B, N, D], %gate: float[B, N, D], %w: f32[B, S, Hi]) {{
      %pooled = pool softmax %ik gate(%gate) stride(4)
      %scores = score %iq, %pooled weights(%w) fp8({})
      %past = causal
      %best = top_k %scores k(8) among(%past)
      %tokens = expand %best
      %tail = tail(4)
      %keys = union %tokens, %tail
      %indices, %counts = list %keys
      %out, %lse = attend %q, %kv, %kv over(%keys)
      return out = %out{}
    }})",
                  int(fp8), returnsList ? ", indices = %indices, counts = %counts" : "");
  Job job(parseProgram(text, "layer.mlir"), {{"S", queries}});
  job.load();
  return job;
}

void compute(const Job &job) { interpret(job.program(), job.hostProblem(), job.problem().outputs); }

/// What the check throws, if anything.
std::string complaintAbout(const Job &job) {
  std::unique_ptr<std::FILE, int (*)(std::FILE *)> report(std::tmpfile(), std::fclose);
  try {
    checkOutputs(job, report.get());
  } catch (const std::runtime_error &error) {
    return error.what();
  }
  return "";
}

/// Computes results that agree with each other, but from other weights than the job's.
void computeWithWeightsOffBy(const Job &job, float error) {
  const HostTensor &weights = job.inputs().back();
  std::vector right(weights.data<float>(), weights.data<float>() + weights.elements());
  for (size_t i = 0; i < right.size(); i += 2)
    weights.data<float>()[i] *= 1 + error;
  compute(job);
  std::ranges::copy(right, weights.data<float>());
}

} // namespace

TEST_CASE("exact scores allow one top-k") {
  Ranking ranking = rank({-0.0, 0.0, NAN, 1, -INFINITY, 0.0}, 0, 3);
  CHECK(ranking.choose() == Entries{0, 1, 3});
  CHECK(allows(ranking, {0, 1, 3}));
  CHECK_FALSE(ranking.isOpen(Entries{0, 1, 3}));
  for (const Entries &wrong :
       {Entries{0, 3, 5}, {0, 1, 5}, {0, 3}, {0, 1, 3, 5}, {0, 2, 3}, {0, 3, 4}, {0, 3, 6}})
    CHECK_FALSE(allows(ranking, wrong));
}

TEST_CASE("only scores within their slack may change places") {
  Ranking ranking = rank({5, 3, 2.85, 2.75}, 0.1, 2);
  CHECK(allows(ranking, {0, 2}));
  CHECK_FALSE(allows(ranking, {0, 3}));
  CHECK_FALSE(allows(ranking, {1, 2}));
  CHECK(ranking.isOpen(ranking.choose()));
  CHECK_FALSE(rank({5, 3, 2.75}, 0.1, 2).isOpen(Entries{0, 1}));
}

TEST_CASE("no slack excuses a missing forced entry") {
  Ranking ranking(2, GENERATE(std::optional<double>(), 0.1));
  ranking.add(0, 1, 100, /*forced=*/false);
  ranking.add(1, NAN, 100, /*forced=*/true);
  ranking.add(2, 1, 100, /*forced=*/false);
  CHECK(allows(ranking, {1, 2}));
  CHECK_FALSE(allows(ranking, {0, 2}));
}

TEST_CASE("a top-p is neither too short nor too long") {
  Values scores{std::log(0.2), std::log(0.5), std::log(0.25), std::log(0.05)};
  Ranking ranking = rank(scores, 0, 4, 0.7);
  CHECK(allows(ranking, {1, 2}));
  for (const Entries &wrong : {Entries{}, {1}, {0, 1}, {0, 1, 2}})
    CHECK_FALSE(allows(ranking, wrong));
  CHECK(allows(rank(scores, 0, 1, 0.7), {1}));
  CHECK_FALSE(allows(rank(scores, 0, 4, 1), {0, 1, 2}));

  Ranking onTheEdge = rank(scores, 0, 4, 0.75);
  CHECK(allows(onTheEdge, {1, 2}));
  CHECK(allows(onTheEdge, {0, 1, 2}));
  CHECK(onTheEdge.isOpen(onTheEdge.choose()));
  CHECK_FALSE(allows(rank(scores, 0, 4, 0.75001), {1, 2}));
}

TEST_CASE("rounding leaves slack only where it could fall the other way") {
  Values values{1.001, 1 + 0x1p-8 - 1e-7};
  Values slack{1e-6, 1e-6};
  interpreter::roundLine(ElementType::BF16, values, slack);
  CHECK(values == Values{1, 1});
  CHECK(slack == Values{0, 0x1p-7});

  values = {448, 16.2, -16.99};
  slack = {0, 0.1, 0.1};
  interpreter::roundLineToFp8(values, slack);
  CHECK(values == Values{448, 16, -16});
  CHECK(slack == Values{0, 0, 2});
}

TEST_CASE("rounding to FP8 agrees with the storage format") {
  Values values;
  for (int i = -448 * 1024; i <= 448 * 1024; ++i)
    values.push_back(i / 1024.0);
  Values expected;
  for (double value : values)
    expected.push_back(fromE4M3(toE4M3(value)));
  interpreter::roundLineToFp8(values, {});
  CHECK((values == expected));
}

TEST_CASE("a list from slightly wrong scores fails, and its attention passes") {
  bool fp8 = GENERATE(false, true);
  Job job = layer(fp8, /*returnsList=*/true, /*queries=*/300);
  computeWithWeightsOffBy(job, fp8 ? 1e-3F : 1e-6F);
  CHECK(complaintAbout(job).empty());
  computeWithWeightsOffBy(job, fp8 ? 5e-2F : 5e-3F);
  CHECK(complaintAbout(job) == "the check failed for indices");
}

TEST_CASE("a list of the right set must have the right form") {
  Job job = layer(/*fp8=*/false, /*returnsList=*/true);
  compute(job);
  // The last query has 32 tokens of pools, a tail of 2, and one slot of padding.
  std::span list(job.outputs()[1].data<int32_t>() + 7 * 35, 35);
  REQUIRE(list[33] == 401);
  SECTION("order") { std::swap(list[0], list[1]); }
  SECTION("padding") { list[34] = -2; }
  SECTION("tail") { list[33] = -1; }
  SECTION("whole pools") { list[1] = list[0]; }
  SECTION("range") { list[34] = 1 << 30; }
  CHECK(complaintAbout(job) == "the check failed for indices");
}

TEST_CASE("a wrong count fails") {
  Job job = layer(/*fp8=*/false, /*returnsList=*/true);
  compute(job);
  ++job.outputs()[2].data<int32_t>()[3];
  CHECK(complaintAbout(job) == "the check failed for counts");
}

TEST_CASE("a hidden selection may differ within rounding, and no further") {
  Job job = layer(/*fp8=*/true, /*returnsList=*/false, /*queries=*/300);
  compute(job);
  const HostTensor &out = job.outputs()[0];
  std::vector right(out.data<uint16_t>(), out.data<uint16_t>() + out.elements());
  computeWithWeightsOffBy(job, 2e-3F);
  REQUIRE_FALSE(std::equal(right.begin(), right.end(), out.data<uint16_t>()));
  CHECK(complaintAbout(job).empty());
  computeWithWeightsOffBy(job, 0.1F);
  CHECK(complaintAbout(job) == "the check failed for out");
}

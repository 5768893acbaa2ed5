#include "tools/common/Check.h"
#include "runtime/Comparison.h"
#include "runtime/Programs.h"
#include "support/Floats.h"
#include "tests/unit/Catch.h"

#include <cmath>

using namespace sparse_attn;
using namespace sparse_attn::tools;

namespace {

using Values = std::vector<double>;

/// With right results. It has too many rows for the check to compute them all.
Job finishedJob() {
  Job job(loadBuiltinProgram("sparse_gqa"), {{"S", int64_t{5000}},
                                             {"N", int64_t{400000}},
                                             {"H", int64_t{1}},
                                             {"D", int64_t{8}},
                                             {"K", int64_t{4}}});
  job.load();
  interpret(job.program(), job.hostProblem(), job.problem().outputs);
  return job;
}

void checkQuietly(const Job &job) {
  std::unique_ptr<std::FILE, int (*)(std::FILE *)> report(std::tmpfile(), std::fclose);
  checkOutputs(job, report.get());
}

} // namespace

TEST_CASE("values are held to the bound of their type") {
  auto [type, bound] = GENERATE(table<ElementType, double>(
      {{ElementType::BF16, 5e-3}, {ElementType::F16, 1e-3}, {ElementType::F32, 1e-5}}));
  CHECK(compareValues(Values{30, 40 + 49 * bound}, Values{30, 40}, type).passed);
  CHECK_FALSE(compareValues(Values{30, 40 + 51 * bound}, Values{30, 40}, type).passed);
  CHECK(compareValues(Values{0.9 * bound}, Values{0}, type).passed);
  CHECK_FALSE(compareValues(Values{1.1 * bound}, Values{0}, type).passed);
}

TEST_CASE("a failure says how large the expected values are") {
  CHECK(compareValues(Values{1e-8, 0}, Values{3e-16, -3e-16}, ElementType::F16)
            .text.starts_with("against a root mean square of 3.0e-16, relative L2 error"));
}

TEST_CASE("one wrong log-sum-exp fails") {
  CHECK(compareLogSumExp(Values{9, 3.019}, Values{9, 3}, ElementType::BF16).passed);
  CHECK_FALSE(compareLogSumExp(Values{9, 3.021}, Values{9, 3}, ElementType::BF16).passed);
  CHECK_FALSE(compareLogSumExp(Values{9, 3.0001}, Values{9, 3}, ElementType::F32).passed);
}

TEST_CASE("NaN and infinity must match") {
  for (auto compare : {compareValues, compareLogSumExp}) {
    auto passes = [&](double actual, double reference) {
      return compare(Values{1, actual}, Values{1, reference}, ElementType::BF16).passed;
    };
    CHECK(passes(-INFINITY, -INFINITY));
    CHECK(passes(NAN, NAN));
    CHECK_FALSE(passes(-3e38, -INFINITY));
    CHECK_FALSE(passes(INFINITY, -INFINITY));
    CHECK_FALSE(passes(NAN, 1));
    CHECK_FALSE(passes(1, NAN));
  }
}

TEST_CASE("a sampled check finds a wrong first or last row, and NaN anywhere") {
  Job job = finishedJob();
  CHECK_NOTHROW(checkQuietly(job));
  auto [query, value] = GENERATE(table<int64_t, double>({{0, 99}, {4999, 99}, {1, NAN}, {2, NAN}}));
  size_t output = GENERATE(0, 1);
  storeElement(job.problem().outputs[output], std::array<int64_t, 2>{0, query}, value);
  CHECK_THROWS_WITH(checkQuietly(job), "the check failed for " + job.outputs()[output].name());
}

TEST_CASE("outputs that nothing wrote fail") {
  Job job = finishedJob();
  job.load();
  CHECK_THROWS_WITH(checkQuietly(job), "the check failed for out, lse");
}

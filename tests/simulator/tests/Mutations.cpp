#include "support/Error.h"
#include "tests/simulator/tests/Call.h"
#include "tests/unit/Catch.h"

#include <sstream>

// A generated kernel that passes says little unless a broken one fails.
using namespace sparse_attn;
using namespace sparse_attn::simulator;

namespace {

/// Blanks each statement that is a call of `wrapper`.
std::string without(const std::string &wrapper, const std::string &source) {
  std::istringstream lines(source);
  std::string result;
  for (std::string line; std::getline(lines, line); result += '\n')
    if (size_t start = line.find_first_not_of(' ');
        start == std::string::npos || line.compare(start, wrapper.size(), wrapper) != 0)
      result += line;
  return result;
}

void checkMutants(Call &call, const char *schedule, std::initializer_list<const char *> wrappers) {
  const Plan plan = call.compile();
  REQUIRE_THAT(plan.stages.back().kernels.back().schedule, says(schedule));
  REQUIRE(agrees(call.run(plan), call.reference()));
  for (const char *wrapper : wrappers) {
    CAPTURE(wrapper);
    Plan mutant = plan;
    mutant.source = without(wrapper, plan.source);
    REQUIRE(mutant.source.size() < plan.source.size());
    try {
      call.run(mutant);
      FAIL_CHECK("the simulator saw no fault");
    } catch (const Failure &failure) {
      INFO(failure.what());
      CHECK(failure.kind() == ErrorKind::DeviceFailed);
    }
  }
}

void addQkv(Call &call) {
  unsigned seed = 0;
  for (const char *name : {"q", "k", "v"})
    fillNoise(call.input(name, bf16, {1, 300, 1, 64}), ++seed);
}

} // namespace

TEST_CASE("a deleted wait in the portable schedule is noticed", "[mutations]") {
  Call call("causal", {.arch = "sm_80"});
  addQkv(call);
  checkMutants(call, "portable", {"cp_async_wait_all", "bar_sync"});
}

TEST_CASE("a deleted wait in the query-major schedule is noticed", "[mutations]") {
  Call call("causal", {.arch = "sm_90a"});
  addQkv(call);
  checkMutants(call, "query-major", {"mbar_wait", "wgmma_wait", "bar_sync"});
}

TEST_CASE("a deleted wait or fence in the gather pipeline is noticed", "[mutations]") {
  Call call("sparse_mla", {.arch = "sm_90a"});
  fillNoise(call.input("q", bf16, {1, 3, 64, 576}), 1);
  fillNoise(call.input("kv", bf16, {1, 300, 576}), 2);
  fill(call.input("indices", ElementType::I32, {1, 3, 200}),
       [](auto index) { return double((index[1] + 7 * index[2]) % 300); });
  checkMutants(call, "gather pipeline",
               {"mbar_wait", "wgmma_wait", "bar_sync", "fence_async_proxy"});
}

#include "runtime/PtxasLog.h"
#include "tests/unit/Catch.h"
#include "tests/unit/Fixtures.h"

using namespace sparse_attn;

namespace {

constexpr std::string_view ptxasLog = R"(
ptxas info    : (C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized in the function 'chunk'
ptxas info    : Compiling entry function 'attend' for 'sm_90a'
ptxas info    : Function properties for attend
ptxas         .     8 bytes stack frame, 12 bytes spill stores, 20 bytes spill loads
ptxas info    : Used 168 registers, used 1 barriers
ptxas info    : Function properties for helper
ptxas         .     0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Compiling entry function 'chunk' for 'sm_90a'
ptxas info    : Function properties for chunk
    4 bytes stack frame, 4 bytes spill stores, 4 bytes spill loads
ptxas info    : Used 32 registers, used 0 barriers
)";

} // namespace

TEST_CASE("The ptxas log is split by kernel", "[ptxas]") {
  const std::vector<KernelReport> reports = parsePtxasLog(ptxasLog);
  REQUIRE(reports.size() == 2);
  CHECK(reports[0].name == "attend");
  CHECK(reports[0].registers == 168);
  CHECK(reports[0].stackBytes == 8);
  CHECK(reports[0].spillStoreBytes == 12);
  CHECK(reports[0].spillLoadBytes == 20);
  CHECK(reports[0].advisories.empty());
  CHECK(reports[1].advisories.size() == 1);

  const std::string general =
      "ptxas info    : (C7508) 'setmaxnreg' ignored" + std::string(ptxasLog);
  CHECK(parsePtxasLog(general).at(0).advisories.size() == 1);
}

TEST_CASE("Faults are advisories, spills of tuned kernels, and an empty log", "[ptxas]") {
  const std::vector<std::string> faults = findPtxasFaults(test::toyPlan(), ptxasLog);
  REQUIRE(faults.size() == 2);
  CHECK_THAT(faults[0], says("attend: spills"));
  CHECK_THAT(faults[1], says("chunk: ptxas info    : (C7510)"));
  CHECK(findPtxasFaults(test::toyPlan(), "").size() == 2);
}

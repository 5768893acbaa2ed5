#include "runtime/Settings.h"
#include "support/Error.h"
#include "tests/simulator/AllTimings.h"
#include "tools/common/Run.h"

#include <fmt/core.h>

#include <charconv>

using namespace sparse_attn;
using namespace sparse_attn::simulator;

namespace {

template <typename T>
T numberFrom(const char *variable, T otherwise, T least, T most) {
  std::string text = environmentVariable(variable);
  if (text.empty())
    return otherwise;
  T value{};
  auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < least || value > most)
    throw Failure(ErrorKind::InvalidArgument,
                  fmt::format("{}: expected an integer from {} to {}, got '{}'", variable, least,
                              most, text));
  return value;
}

std::shared_ptr<Device> makeDevice(const std::string &arch) {
  Options options{.arch = arch};
  options.seed = numberFrom<uint64_t>("SPARSE_ATTN_SIM_SEED", options.seed, 0, UINT64_MAX);
  options.multiprocessors = numberFrom("SPARSE_ATTN_SIM_SMS", options.multiprocessors, 1, 1024);
  options.checkRaces = numberFrom("SPARSE_ATTN_SIM_RACES", 1, 0, 1);

  std::string name = environmentVariable("SPARSE_ATTN_SIM_TIMING");
  // Only `deterministic` promises sums that do not depend on their order.
  options.widensSums = name.empty() || name == "all";
  if (options.widensSums)
    return std::make_shared<AllTimings>(options);
  for (Timing timing : {Timing::Early, Timing::Late, Timing::Random})
    if (name == nameOf(timing)) {
      options.timing = timing;
      return std::make_shared<Simulator>(options);
    }
  throw Failure(
      ErrorKind::InvalidArgument,
      fmt::format("SPARSE_ATTN_SIM_TIMING: expected early, late, random or all, got '{}'", name));
}

} // namespace

int main(int argc, char **argv) { return tools::simulatorMain(argc, argv, makeDevice); }

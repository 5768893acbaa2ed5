#include "tools/common/Run.h"

#include "tools/common/RunCommand.h"

namespace sparse_attn::tools {

int simulatorMain(int argc, char **argv, const DeviceFactory &factory) {
  Command command =
      makeRunCommand("Runs a program's kernels on a simulated GPU.",
                     {"--arch", "ARCH", "the GPU to simulate, such as sm_80 (default: sm_90a)"},
                     [&](const Arguments &arguments) {
                       std::string arch = arguments.value("--arch").value_or("sm_90a");
                       return Backend{"simulated " + arch, factory(arch), /*hostCopies=*/2};
                     });
  return dispatch("sparse-attn-sim", command, std::vector<std::string>(argv + 1, argv + argc));
}

} // namespace sparse_attn::tools

#include "tools/sparse-attn/Commands.h"

#include <fmt/format.h>

#include <algorithm>

using namespace sparse_attn::tools;

namespace {

/// What answers a command line that names no command.
Command topLevel(std::span<const Command> commands) {
  std::string summary = "Compiles and runs sparse attention programs.\n\ncommands:\n";
  for (const Command &command : commands)
    summary += fmt::format("  {:<28}{}\n", command.name + " " + command.operand, command.summary);
  summary += "\nPROGRAM is a .mlir file or a built-in name. `sparse-attn COMMAND --help` lists a "
             "command's options.\nExit status: 0 done, 1 a refusal or a failed check, 2 bad usage.";
  return {"",
          "[COMMAND]",
          summary,
          {{"--version", "", "prints the version"}},
          [](const Arguments &arguments) {
            if (arguments.operand())
              throw UsageError(fmt::format("unknown command {:?}", *arguments.operand()));
            if (!arguments.has("--version"))
              throw UsageError("missing COMMAND");
            fmt::print("sparse-attn {}\n", SPARSE_ATTN_VERSION);
            return exitDone;
          }};
}

} // namespace

int main(int argc, char **argv) {
  const std::array commands = {runCommand(),  compileCommand(), benchCommand(),
                               showCommand(), listCommand(),    doctorCommand()};
  const std::vector<std::string> line(argv + 1, argv + argc);
  std::span words(line);
  for (const Command &command : commands)
    if (!words.empty() && words.front() == command.name)
      return dispatch("sparse-attn " + command.name, command, words.subspan(1));
  // After a mistyped command, the rest would only draw a less useful complaint.
  return dispatch("sparse-attn", topLevel(commands), words.first(words.empty() ? 0 : 1));
}

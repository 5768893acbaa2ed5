#include "runtime/Messages.h"

#include <cstdio>
#include <fmt/format.h>

namespace sparse_attn {

std::string formatArguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

void printLine(const std::string &line) {
  std::fputs(("sparse-attn: " + line + "\n").c_str(), stderr);
}

} // namespace sparse_attn

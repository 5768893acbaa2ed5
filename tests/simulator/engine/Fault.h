#pragma once

#include "support/Error.h"

#include <fmt/core.h>

namespace sparse_attn::simulator {

/// Ends the launch. The scheduler adds the thread and the line, and the device the kernel and
/// block.
template <typename... Args>
[[noreturn, gnu::noinline]] void fault(fmt::format_string<Args...> format, Args &&...args) {
  throw Failure(ErrorKind::DeviceFailed, fmt::format(format, std::forward<Args>(args)...));
}

} // namespace sparse_attn::simulator

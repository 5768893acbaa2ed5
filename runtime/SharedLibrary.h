#pragma once

#include "runtime/Messages.h"

#include <dlfcn.h>

namespace sparse_attn {

/// Sets `function` to a symbol of an open library. `advice` says what to do if it is missing.
template <typename Function>
void loadSymbol(void *library, const char *symbol, Function *&function, std::string_view advice) {
  function = reinterpret_cast<Function *>(dlsym(library, symbol));
  if (!function)
    fail(ErrorKind::Unavailable, "the function {} is missing; {}", symbol, advice);
}

/// Why the latest dlopen of this thread failed.
inline std::string loaderError() {
  const char *error = dlerror(); // NOLINT(concurrency-mt-unsafe)
  return error ? error : "unknown error";
}

} // namespace sparse_attn

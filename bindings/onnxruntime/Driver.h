#pragma once

#include "sparse_attn/sparse_attn.hpp"

#include <dlfcn.h>

namespace sparse_attn::ort {

/// A function of the CUDA driver, which is not linked. It runs in the thread's current context, and
/// throws if it fails.
template <typename... Parameters>
class DriverFunction {
public:
  explicit DriverFunction(const char *name) : name(name) {
    if (void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL))
      function = reinterpret_cast<decltype(function)>(dlsym(library, name));
    if (!function)
      throw Error(SPARSE_ATTN_UNAVAILABLE, std::string("no CUDA driver with ") + name);
  }

  void operator()(Parameters... arguments) const {
    if (const int result = function(arguments...))
      throw Error(SPARSE_ATTN_DEVICE_FAILED,
                  std::string(name) + " failed with CUDA error " + std::to_string(result));
  }

private:
  const char *name;
  int (*function)(Parameters...) = nullptr;
};

} // namespace sparse_attn::ort

#pragma once

#include "sparse_attn/sparse_attn.hpp"

#include <fmt/format.h>
#include <onnxruntime_c_api.h>

#include <optional>

// What the operator needs of onnxruntime's C API. Failures are sparse_attn::Error.
namespace sparse_attn::ort {

/// That of release 1.24. Earlier ones crash when they infer shapes of a node with an absent input.
inline constexpr uint32_t apiVersion = 24;
static_assert(ORT_API_VERSION >= apiVersion, "needs the headers of onnxruntime 1.24 or later");

/// These are set once the library is registered.
const OrtApi &api();
/// Whether the process's onnxruntime is of release 1.`minor` or later.
bool isAtLeast(int minor);
void setApi(const OrtApi &given, std::string_view version);

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> pattern, Args &&...arguments) {
  throw Error(SPARSE_ATTN_INVALID_ARGUMENT, fmt::format(pattern, std::forward<Args>(arguments)...));
}

/// These two release the status.
void check(OrtStatus *status);
bool succeeds(OrtStatus *status);

/// The exception that is being handled, as a status.
OrtStatus *statusOfException() noexcept;

/// Keeps exceptions from crossing into onnxruntime.
template <typename Body>
OrtStatus *guarded(Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return statusOfException();
  }
}

using Shape = std::vector<int64_t>;

/// A size that is not known is negative.
Shape shapeOf(const OrtTensorTypeAndShapeInfo *info);

/// A dense, row-major tensor of onnxruntime's.
struct Value {
  const OrtValue *handle = nullptr;
  void *data = nullptr;
  Shape shape;
  size_t bytes = 0;

  /// Nothing for null, which is an input or output that the node leaves out.
  static std::optional<Value> of(const OrtValue *handle);
};

} // namespace sparse_attn::ort

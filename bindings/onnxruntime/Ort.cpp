#include "bindings/onnxruntime/Ort.h"

#include <array>
#include <atomic>
#include <charconv>
#include <cstdio>
#include <limits>

namespace sparse_attn::ort {
namespace {

std::atomic<const OrtApi *> registeredApi;
std::atomic<int> registeredMinor;

OrtStatus *statusWith(OrtErrorCode code, const char *cause) noexcept {
  std::array<char, 4096> text{};
  std::snprintf(text.data(), text.size(), "DynamicSparseAttention: %s", cause);
  return api().CreateStatus(code, text.data());
}

} // namespace

const OrtApi &api() { return *registeredApi; }
bool isAtLeast(int minor) { return registeredMinor >= minor; }

void setApi(const OrtApi &given, std::string_view version) {
  int minor = std::numeric_limits<int>::max();
  if (version.starts_with("1."))
    std::from_chars(version.data() + 2, version.data() + version.size(), minor);
  registeredMinor = minor;
  registeredApi = &given;
}

void check(OrtStatus *status) {
  if (!status)
    return;
  const std::shared_ptr<OrtStatus> owner(status, api().ReleaseStatus);
  throw Error(SPARSE_ATTN_INTERNAL, api().GetErrorMessage(status));
}

bool succeeds(OrtStatus *status) {
  if (status)
    api().ReleaseStatus(status);
  return !status;
}

OrtStatus *statusOfException() noexcept {
  try {
    throw;
  } catch (const Error &error) {
    const bool isRefusal =
        error.status() == SPARSE_ATTN_INVALID_ARGUMENT || error.status() == SPARSE_ATTN_UNSUPPORTED;
    return statusWith(isRefusal ? ORT_INVALID_ARGUMENT : ORT_FAIL, error.what());
  } catch (const std::exception &error) {
    return statusWith(ORT_FAIL, error.what());
  } catch (...) {
    return statusWith(ORT_FAIL, "unknown exception");
  }
}

Shape shapeOf(const OrtTensorTypeAndShapeInfo *info) {
  size_t rank = 0;
  check(api().GetDimensionsCount(info, &rank));
  Shape shape(rank);
  check(api().GetDimensions(info, shape.data(), rank));
  return shape;
}

std::optional<Value> Value::of(const OrtValue *handle) {
  if (!handle)
    return std::nullopt;
  OrtTensorTypeAndShapeInfo *info = nullptr;
  check(api().GetTensorTypeAndShape(handle, &info));
  const std::shared_ptr<OrtTensorTypeAndShapeInfo> owner(info, api().ReleaseTensorTypeAndShapeInfo);
  Value value{handle, nullptr, shapeOf(info), 0};
  check(api().GetTensorMutableData(const_cast<OrtValue *>(handle), &value.data));
  check(api().GetTensorSizeInBytes(handle, &value.bytes));
  return value;
}

} // namespace sparse_attn::ort

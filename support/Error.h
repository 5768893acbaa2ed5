#pragma once

#include <stdexcept>
#include <string>

namespace sparse_attn {

enum class ErrorKind {
  InvalidProgram,  ///< The IR does not parse or verify.
  InvalidArgument, ///< A tensor, parameter or option is wrong.
  Unsupported,     ///< The request is valid but past a limit.
  Unavailable,     ///< The driver, a GPU or NVRTC is missing.
  CompileFailed,
  DeviceFailed,
  Internal,
};

/// The one exception type. MLIR is built without exceptions, so none may unwind through it: a pass
/// or verifier catches what it provokes and emits a diagnostic.
class Failure : public std::runtime_error {
public:
  Failure(ErrorKind kind, const std::string &message)
      : std::runtime_error(message), errorKind(kind) {}
  ErrorKind kind() const { return errorKind; }

private:
  ErrorKind errorKind;
};

} // namespace sparse_attn

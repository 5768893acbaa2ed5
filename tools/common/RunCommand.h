#pragma once

#include "runtime/Device.h"
#include "tools/common/Job.h"

namespace sparse_attn::tools {

/// Where `run` computes.
struct Backend {
  /// For people.
  std::string name;
  /// Null for the reference interpreter.
  std::shared_ptr<Device> device;
  /// How many times the tensors lie in host memory.
  int hostCopies = 1;
};

/// `run`, with `option` for `chooseBackend` to read.
Command makeRunCommand(std::string summary, const Option &option,
                       std::function<Backend(const Arguments &)> chooseBackend);

} // namespace sparse_attn::tools

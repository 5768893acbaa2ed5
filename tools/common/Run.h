#pragma once

#include "runtime/Device.h"

#include <functional>
#include <memory>
#include <string>

// Link with sparse_attn_tools.
namespace sparse_attn::tools {

/// Makes the device that stands in for a GPU of this architecture ("sm_80", "sm_90a", ...).
using DeviceFactory = std::function<std::shared_ptr<Device>(const std::string &arch)>;

/// The whole of `sparse-attn-sim`: takes the arguments of `sparse-attn run` plus `--arch` (default
/// sm_90a), runs the program on the factory's device, and returns the exit status. Each tensor and
/// the workspace get an allocation of their own, of exactly their size. Never throws.
int simulatorMain(int argc, char **argv, const DeviceFactory &factory);

} // namespace sparse_attn::tools

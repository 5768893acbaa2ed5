#pragma once

#include "support/Plan.h"

namespace sparse_attn {

/// What `ptxas -v` says of one kernel.
struct KernelReport {
  std::string name;
  int registers = 0;
  int stackBytes = 0;
  int spillStoreBytes = 0;
  int spillLoadBytes = 0;
  /// Lines with a code C75xx: serialised wgmma, or an ignored setmaxnreg. ptxas prints them as mere
  /// information. One that names no kernel is listed under every kernel.
  std::vector<std::string> advisories;
};

std::vector<KernelReport> parsePtxasLog(std::string_view log);

/// What the compiler should never cause, one line each: any advisory, a spill in a tuned kernel,
/// and a kernel that the log does not mention.
std::vector<std::string> findPtxasFaults(const Plan &plan, std::string_view log);

} // namespace sparse_attn

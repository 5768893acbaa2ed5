#pragma once

#include <compare>
#include <set>
#include <string>

namespace sparse_attn {

/// One specialisation of `wgmma_shared`, `wgmma_registers` or `wgmma_crossed`.
struct WgmmaForm {
  /// "bf16", "f16" or "e4m3".
  std::string type;
  int columns = 0;
  bool transposed = false;
  bool registers = false;
  bool crossed = false;

  auto operator<=>(const WgmmaForm &) const = default;
};

/// The text that precedes the kernels. With SPARSE_ATTN_SIMULATOR defined it leaves out the types
/// and the PTX wrappers, for the simulator to supply.
std::string deviceHeader(bool hopper, const std::set<WgmmaForm> &forms);

} // namespace sparse_attn

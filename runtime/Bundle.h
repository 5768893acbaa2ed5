#pragma once

#include "runtime/Nvrtc.h"
#include "support/Plan.h"

namespace sparse_attn {

/// A binary for each of a plan's kernels, in order.
using Binaries = std::vector<std::shared_ptr<const Binary>>;

struct CompiledVariant {
  /// The plan's key in the cache.
  std::string key;
  std::shared_ptr<const Plan> plan;
  Binaries binaries;
};

/// A program with some of its variants compiled. Of a binary, only the cubin is stored.
struct Bundle {
  std::string compilerIdentity;
  std::string programText;
  /// Also those of programs derived from this one.
  std::vector<CompiledVariant> variants;
};

inline constexpr size_t maxBundleBytes = size_t{1} << 30;

/// Whether `content` claims to be a bundle, of any version.
bool isBundle(std::string_view content);
std::string writeBundle(const Bundle &bundle);
/// Throws Failure, with `name`, unless the bundle is whole and is of this version and compiler.
Bundle readBundle(std::string_view content, std::string_view name,
                  std::string_view compilerIdentity);

} // namespace sparse_attn

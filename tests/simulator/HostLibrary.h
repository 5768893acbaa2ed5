#pragma once

#include <filesystem>
#include <memory>
#include <string>

namespace sparse_attn::simulator {

/// CUDA text, compiled for the host against kernel/Wrappers.cuh and loaded.
class HostLibrary {
public:
  /// Compiles, unless the build folder has the result. Throws Failure.
  HostLibrary(const std::string &source, bool hopper);

  void *symbol(const std::string &name) const;
  /// A copy of the source, line for line.
  const std::filesystem::path &sourceFile() const { return path; }

private:
  std::filesystem::path path;
  std::shared_ptr<void> handle;
};

} // namespace sparse_attn::simulator

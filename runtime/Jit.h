#pragma once

#include "compiler/Compiler.h"
#include "runtime/Nvrtc.h"
#include "runtime/OnceMap.h"
#include "runtime/Settings.h"

#include <atomic>

namespace sparse_attn {

/// Refuses a malformed arch, and one before sm_80.
void checkArch(const std::string &arch);

/// The two compilers behind the cache. Tests put in their own.
struct Toolchain {
  std::string compilerIdentity;
  std::function<Plan(const ParsedProgram &, const Specialization &, const StageObserver &)>
      compileProgram;
  std::function<std::string()> nvrtcIdentity;
  std::function<Binary(const std::string &, std::span<const std::string>)> compileSource;
};

/// The two-level cache, each level in memory and on disk. Thread-safe; needs no GPU.
class Jit {
public:
  struct Counters {
    std::atomic<uint64_t> plansCompiled;
    std::atomic<uint64_t> plansRead;
    std::atomic<uint64_t> cubinsCompiled;
    std::atomic<uint64_t> cubinsRead;
  };

  explicit Jit(Toolchain toolchain) : toolchain(std::move(toolchain)) {}
  /// The process's cache, with the real compiler and NVRTC.
  static Jit &global();

  /// Level one. Needs no NVRTC. Refuses a malformed arch, and one before sm_80.
  std::shared_ptr<const Plan> plan(const ParsedProgram &program,
                                   const Specialization &specialization,
                                   const Settings &settings = Settings::fromEnvironment());
  /// Level two. The same source and options give the same object.
  std::shared_ptr<const Binary> binary(const Plan &plan,
                                       const Settings &settings = Settings::fromEnvironment());

  const Counters &counters() const { return counts; }

private:
  /// The first folder proposed for the plan, so that both levels dump side by side.
  std::filesystem::path dumpFolderOf(const Plan &plan, const std::filesystem::path &proposal);

  Toolchain toolchain;
  Counters counts;
  OnceMap<std::string, std::shared_ptr<const Plan>> plans;
  OnceMap<std::string, std::shared_ptr<const Binary>> binaries;
  OnceMap<std::string, std::filesystem::path> dumpFolders;
};

/// A hash of the compiler's sources, made by the build.
std::string_view compilerIdentity();

} // namespace sparse_attn

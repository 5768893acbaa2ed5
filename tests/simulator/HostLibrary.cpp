#include "tests/simulator/HostLibrary.h"

#include "support/Error.h"

#include <fmt/format.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <mutex>
#include <sstream>
#include <vector>

namespace sparse_attn::simulator {
namespace {

namespace fs = std::filesystem;

std::string forcedHeader() {
  const std::vector<std::pair<const char *, const char *>> files{
#include "tests/simulator/KernelHeaders.inc"
  };
  std::string text;
  for (const auto &[name, content] : files)
    text += content;
  return text;
}

std::vector<std::string> compilerCommand(bool hopper) {
  std::vector<std::string> command{
      SIMULATOR_COMPILER, "-std=c++20", "-O1", "-w", "-shared", "-fPIC", "-nostdlib",
      "-fvisibility=hidden", "-fno-strict-aliasing", "-fno-math-errno", "-ffp-contract=off",
      // Addresses that are predicated off may overflow.
      "-fwrapv", "-fsanitize=integer-divide-by-zero,bounds", "-ftrivial-auto-var-init=pattern",
  // A wgmma may use an array after its scope ends, so no other array may take its place.
#ifdef __clang__
      "-Xclang", "-disable-lifetime-markers", "-fno-sanitize-link-runtime",
#else
      "-fstack-reuse=none",
#endif
      "-DSPARSE_ATTN_SIMULATOR"};
  if (hopper)
    command.emplace_back("-DSPARSE_ATTN_SIMULATE_HOPPER");
  return command;
}

/// Unrolled loops would only make the host compiler slow.
std::string withoutUnrolling(std::string source) {
  for (size_t at = 0; (at = source.find("#pragma unroll", at)) != std::string::npos;)
    source.replace(at, std::strlen("#pragma"), "//");
  return source;
}

/// Where a file is made, so that other processes see it whole or not at all.
fs::path draftOf(const fs::path &path) { return fmt::format("{}.{}", path.string(), getpid()); }

void publish(const fs::path &path, const std::string &text) {
  if (!(std::ofstream(draftOf(path)) << text << std::flush))
    throw Failure(ErrorKind::CompileFailed, fmt::format("cannot write {}", path.string()));
  fs::rename(draftOf(path), path);
}

void runCompiler(std::vector<std::string> command, const fs::path &log) {
  std::vector<char *> argv;
  argv.reserve(command.size() + 1);
  for (std::string &word : command)
    argv.push_back(word.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0600);
  pid_t child = 0;
  int error = posix_spawn(&child, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  int status = -1;
  while (!error && waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  std::ostringstream messages;
  messages << std::ifstream(log).rdbuf();
  fs::remove(log);
  if (error)
    throw Failure(ErrorKind::Unavailable,
                  fmt::format("the simulator cannot run {}: {}", argv[0], std::strerror(error)));
  if (status != 0)
    throw Failure(ErrorKind::CompileFailed,
                  "the kernel does not compile for the simulator:\n" + messages.str());
}

} // namespace

HostLibrary::HostLibrary(const std::string &source, bool hopper) {
  const std::string header = forcedHeader();
  std::vector<std::string> command = compilerCommand(hopper);
  size_t hash = std::hash<std::string>()(
      fmt::format("{} {}\n{}\n{}", __VERSION__, fmt::join(command, " "), header, source));
  const std::string stem = fmt::format("{}/{:016x}", SIMULATOR_CACHE, hash);
  const fs::path library = stem + ".so";
  path = stem + ".cu";

  static std::mutex drafts;
  if (std::lock_guard lock(drafts); !fs::exists(library)) {
    fs::create_directories(SIMULATOR_CACHE);
    publish(stem + ".h", header);
    publish(path, withoutUnrolling(source));
    command.insert(command.end(), {"-include", stem + ".h", "-x", "c++", path.string(), "-lm",
                                   "-lc", "-o", draftOf(library).string()});
    runCompiler(std::move(command), draftOf(stem + ".log"));
    fs::rename(draftOf(library), library);
  }

  void *opened = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!opened)
    throw Failure(ErrorKind::CompileFailed, fmt::format("cannot load a kernel: {}", dlerror()));
  handle.reset(opened, dlclose);
}

void *HostLibrary::symbol(const std::string &name) const {
  void *address = dlsym(handle.get(), name.c_str());
  if (!address)
    throw Failure(ErrorKind::CompileFailed,
                  fmt::format("{} does not define '{}'", path.string(), name));
  return address;
}

} // namespace sparse_attn::simulator

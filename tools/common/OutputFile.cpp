#include "tools/common/OutputFile.h"

#include "support/Error.h"

#include <fmt/format.h>

#include <filesystem>
#include <random>

#include <unistd.h>

namespace sparse_attn::tools {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse(const std::string &path, int error) {
  throw Failure(ErrorKind::InvalidArgument,
                fmt::format("cannot write {}: {}", path, std::generic_category().message(error)));
}

/// Follows links, which a rename would replace.
fs::path resolve(const std::string &path) {
  std::error_code error;
  fs::path target = fs::weakly_canonical(fs::absolute(path), error);
  if (error)
    refuse(path, error.value());
  return target;
}

bool isDeviceOrPipe(const std::string &path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

/// Returns 0, or the errno of the first failure.
int writeAll(const fs::path &path, const char *mode, std::span<const std::string_view> pieces) {
  std::FILE *file = std::fopen(path.c_str(), mode);
  if (!file)
    return errno;
  int error = 0;
  for (std::string_view piece : pieces)
    if (!error && !piece.empty() && std::fwrite(piece.data(), piece.size(), 1, file) != 1)
      error = errno;
  if (std::fclose(file) != 0 && !error)
    error = errno;
  return error;
}

} // namespace

void requireWritable(const std::string &path) {
  if (isDeviceOrPipe(path))
    return;
  fs::path target = resolve(path);
  if (fs::is_directory(target))
    refuse(path, EISDIR);
  if (access(target.parent_path().c_str(), W_OK) != 0)
    refuse(path, errno);
}

void writeOutputFile(const std::string &path, std::span<const std::string_view> pieces) {
  if (isDeviceOrPipe(path)) {
    if (int error = writeAll(path, "wb", pieces))
      refuse(path, error);
    return;
  }
  fs::path target = resolve(path);
  fs::path partial =
      target.parent_path() / fmt::format(".sparse-attn-{}-{:x}", getpid(), std::random_device()());
  int error = writeAll(partial, "wbx", pieces);
  if (!error && std::rename(partial.c_str(), target.c_str()) != 0)
    error = errno;
  if (error) {
    std::remove(partial.c_str());
    refuse(path, error);
  }
}

} // namespace sparse_attn::tools

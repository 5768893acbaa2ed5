#pragma once

#include <llvm/ADT/Twine.h>

#include <map>
#include <string>
#include <string_view>

namespace sparse_attn::views {

/// The storage that a user asks for.
struct Choices {
  /// Reads a list such as "queries=ragged,keys=paged,k=e4m3,append". Throws Failure.
  explicit Choices(std::string_view text);

  enum class Layout { Dense, Ragged, LeftPadded, RightPadded, Paged };

  Layout queries = Layout::Dense;
  Layout keys = Layout::Dense;
  /// By the name of an input.
  std::map<std::string, std::string> formats;
  bool append = false;
  /// Whether keys that the program computes have caches too.
  bool decode = false;
  bool status = false;
  bool strict = false;
};

/// Throws Failure for choices that cannot be served.
[[noreturn]] void refuse(const llvm::Twine &message);

} // namespace sparse_attn::views

#include "compiler/Views/Choices.h"

#include "support/Error.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSet.h>

namespace sparse_attn::views {
namespace {

using llvm::StringRef;

/// In the order of Choices::Layout.
constexpr std::array<StringRef, 5> layouts{"dense", "ragged", "left_padded", "right_padded",
                                           "paged"};
constexpr std::array<StringRef, 6> formatNames{"e4m3",        "e4m3_channels", "i8",
                                               "i8_channels", "latent_fp8",    "indexer_fp8"};

size_t choose(StringRef name, StringRef value, llvm::ArrayRef<StringRef> allowed) {
  const auto *found = llvm::find(allowed, value);
  if (found == allowed.end())
    refuse("'" + name + "' must be one of " + llvm::join(allowed, ", ") + ", but is '" + value +
           "'");
  return found - allowed.begin();
}

} // namespace

void refuse(const llvm::Twine &message) {
  throw Failure(ErrorKind::InvalidArgument, ("views: " + message).str());
}

Choices::Choices(std::string_view text) {
  llvm::StringSet<> seen;
  for (StringRef item : llvm::split(text, ',')) {
    const StringRef name = item.split('=').first.trim(), value = item.split('=').second.trim();
    if (!seen.insert(name).second)
      refuse("'" + name + "' is given twice");
    if (!item.contains('=')) {
      if (name != "append" && name != "decode" && name != "status" && name != "strict")
        refuse("expected queries=LAYOUT, keys=LAYOUT, INPUT=FORMAT, append, decode, status or "
               "strict, but found '" +
               name + "'");
    } else if (name == "queries") {
      queries = static_cast<Layout>(choose(name, value, llvm::ArrayRef(layouts).drop_back()));
    } else if (name == "keys") {
      keys = static_cast<Layout>(choose(name, value, layouts));
    } else {
      formats[name.str()] = formatNames.at(choose(name, value, formatNames));
    }
  }
  auto has = [&](const std::string &word) {
    return seen.contains(word) && !formats.contains(word);
  };
  decode = has("decode");
  append = decode || has("append");
  if (decode && keys != Layout::Paged && seen.contains("keys"))
    refuse("decode needs keys=paged");
  if (decode)
    keys = Layout::Paged;
  strict = has("strict");
  status = strict || decode || has("status");
  if (append && keys == Layout::Dense)
    refuse("append needs a layout for the keys, such as keys=paged");
}

} // namespace sparse_attn::views

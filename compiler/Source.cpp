#include "compiler/Source.h"

#include "support/Dropout.h"
#include "support/Error.h"

#include <algorithm>

namespace sparse_attn {
namespace {

constexpr int maxNesting = 64;
/// Converting a long number takes quadratic time.
constexpr size_t maxWordLength = 256;

bool isWordCharacter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

/// `#name` or `!name`. An attribute or type of a dialect has a dot in its name.
bool startsWithAlias(std::string_view text) {
  if (text.front() != '#' && text.front() != '!')
    return false;
  const std::string_view::const_iterator end =
      std::find_if_not(text.begin() + 1, text.end(), isWordCharacter);
  return end == text.end() || *end != '.';
}

class Screen {
public:
  Screen(std::string_view text, const std::string &fileName) : text(text), fileName(fileName) {}

  void run() {
    if (text.starts_with("ML\xefR"))
      refuse("expected a program as text, but found MLIR bytecode");
    if (const size_t zero = text.find('\0'); zero != std::string_view::npos) {
      position = zero;
      refuse("expected a program as UTF-8 text, but found a zero byte");
    }
    while (position < text.size())
      position += step(text.substr(position));
  }

private:
  /// Checks the token that `rest` starts with, and returns its length.
  size_t step(std::string_view rest) {
    if (rest.starts_with("//"))
      return std::min(rest.find_first_of("\r\n"), rest.size());
    if (rest.starts_with("->"))
      return 2;
    if (rest.front() == '"')
      return stringLength(rest);
    if (isWordCharacter(rest.front()))
      return wordLength(rest);

    if (std::string_view("([{<").find(rest.front()) != std::string_view::npos) {
      if (++depth > maxNesting)
        refuse("brackets may nest at most " + std::to_string(maxNesting) + " deep");
    } else if (std::string_view(")]}>").find(rest.front()) != std::string_view::npos) {
      depth = std::max(depth - 1, 0);
    } else if (depth == 0 && startsWithAlias(rest)) {
      refuse("expected 'sparse_attn.program'; aliases are not supported, and comments start with "
             "'//'");
    }
    return 1;
  }

  static size_t stringLength(std::string_view rest) {
    size_t length = 1;
    while (length < rest.size() && rest[length] != '"' && rest[length] != '\n')
      length += rest[length] == '\\' ? 2 : 1;
    return length + 1;
  }

  size_t wordLength(std::string_view rest) const {
    const std::string_view word(rest.begin(), std::ranges::find_if_not(rest, isWordCharacter));
    if (word.size() > maxWordLength)
      refuse("a name or number may have at most " + std::to_string(maxWordLength) + " characters");
    if (word == "affine_map" || word == "affine_set")
      refuse("affine maps and sets are not supported");
    if (rest.starts_with("dropout("))
      refuse(std::string(noDropout));
    return word.size();
  }

  [[noreturn]] void refuse(const std::string &message) const {
    const std::string_view before = text.substr(0, position);
    const size_t line = std::ranges::count(before, '\n') + 1;
    const size_t column = position - (before.rfind('\n') + 1) + 1;
    throw Failure(ErrorKind::InvalidProgram, fileName + ":" + std::to_string(line) + ":" +
                                                 std::to_string(column) + ": error: " + message);
  }

  std::string_view text;
  const std::string &fileName;
  size_t position = 0;
  int depth = 0;
};

} // namespace

std::string_view screenSource(std::string_view text, const std::string &fileName) {
  if (constexpr std::string_view mark = "\xef\xbb\xbf"; text.starts_with(mark))
    text.remove_prefix(mark.size());
  Screen(text, fileName).run();
  return text;
}

} // namespace sparse_attn

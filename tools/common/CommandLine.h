#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace sparse_attn::tools {

constexpr int exitDone = 0;
constexpr int exitRefused = 1;
constexpr int exitBadUsage = 2;

/// The command line makes no sense, whatever the files hold.
class UsageError : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

struct Option {
  /// With its dashes.
  std::string name;
  /// Names the value in the help; empty for a switch. `a|b` allows only those words.
  std::string value;
  std::string help;
  bool repeats = false;
};

class Arguments;

struct Command {
  std::string name;
  /// Names the one operand, in brackets if it may be left out; empty if there is none.
  std::string operand;
  std::string summary;
  std::vector<Option> options;
  std::function<int(const Arguments &)> action;
};

/// The words after a command's name. Values come as `--name value` or `--name=value`.
class Arguments {
public:
  /// Throws UsageError.
  Arguments(const Command &command, std::span<const std::string> words);

  const std::optional<std::string> &operand() const { return givenOperand; }
  bool has(const std::string &name) const { return given.contains(name); }
  std::optional<std::string> value(const std::string &name) const;
  std::vector<std::string> values(const std::string &name) const;

private:
  std::optional<std::string> givenOperand;
  std::map<std::string, std::vector<std::string>> given;
};

/// Runs a command, or prints its help, and returns the exit status. `invocation` is what the user
/// typed before `words`. Reports every exception, and output that could not be written.
int dispatch(const std::string &invocation, const Command &command,
             std::span<const std::string> words);

/// The pieces of `text` between separators, empty ones too.
std::vector<std::string> split(std::string_view text, char separator);

/// Writes a line to standard error, after whatever standard output still holds.
void printMessage(std::string_view kind, std::string_view message);

} // namespace sparse_attn::tools

#pragma once

#include "support/Error.h"

#include <fmt/core.h>

// fmt is header-only here, so that the library needs no libfmt. Only Messages.cpp pays for it.
namespace sparse_attn {

std::string formatArguments(fmt::string_view pattern, fmt::format_args arguments);

template <typename... Args>
std::string message(fmt::format_string<Args...> pattern, Args &&...arguments) {
  return formatArguments(pattern, fmt::make_format_args(arguments...));
}

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> pattern, Args &&...arguments) {
  throw Failure(kind, formatArguments(pattern, fmt::make_format_args(arguments...)));
}

/// Fails with InvalidArgument.
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> pattern, Args &&...arguments) {
  throw Failure(ErrorKind::InvalidArgument,
                formatArguments(pattern, fmt::make_format_args(arguments...)));
}

/// "a, b, c", where `text` gives each item's text.
template <typename Range, typename Text>
std::string listOf(const Range &items, Text text) {
  std::string list;
  for (const auto &item : items)
    list.append(list.empty() ? "" : ", ").append(text(item));
  return list;
}

/// "a, b, c" from the items' `name` fields, or "none".
template <typename Range>
std::string namesOf(const Range &items) {
  return items.empty() ? "none" : listOf(items, [](const auto &item) { return item.name; });
}

/// Writes a line to stderr, after the library's name.
void printLine(const std::string &line);

} // namespace sparse_attn

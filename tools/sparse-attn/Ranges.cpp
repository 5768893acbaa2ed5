#include "tools/sparse-attn/Ranges.h"

#include "runtime/ProblemRange.h"

#include <fmt/format.h>

#include <charconv>

namespace sparse_attn::tools {
namespace {

SymbolRange parseRange(const std::string &item) {
  const std::vector<std::string> sides = split(item, '=');
  const std::vector<std::string> ends = split(sides.back(), ':');
  SymbolRange range{sides.front()};
  auto parse = [](const std::string &text, int64_t &value) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    return error == std::errc() && end == text.data() + text.size();
  };
  if (sides.size() != 2 || ends.size() != 2 || !parse(ends[0], range.least) ||
      !parse(ends[1], range.most))
    throw UsageError(fmt::format("--range takes NAME=MIN:MAX, got {:?}", item));
  return range;
}

GivenSymbols givenBy(const Arguments &arguments) {
  std::set<std::string> names;
  for (const char *option : {"--shape", "--param"}) {
    for (const std::string &list : arguments.values(option)) {
      for (const std::string &item : split(list, ',')) {
        std::string name = split(item, '=').front();
        std::erase(name, ' ');
        names.insert(name);
      }
    }
  }
  return {names, arguments.has("--inputs")};
}

} // namespace

Option rangeOption() {
  return {"--range", "NAME=MIN:MAX,...", "also the problems with these other values", true};
}

std::vector<Specialization> variantsOf(const Job &job, const Arguments &arguments,
                                       const std::string &arch) {
  std::vector<SymbolRange> ranges;
  for (const std::string &list : arguments.values("--range"))
    for (const std::string &item : split(list, ','))
      ranges.push_back(parseRange(item));
  const Signature &signature = job.program().signature;
  const ProblemRange problems(signature, job.problem(), ranges, givenBy(arguments));
  std::vector<Specialization> variants;
  for (ProblemRange::Variant &variant : problems.variants(arch))
    variants.push_back(std::move(variant.specialization));
  return variants;
}

} // namespace sparse_attn::tools

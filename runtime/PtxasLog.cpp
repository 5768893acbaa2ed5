#include "runtime/PtxasLog.h"

#include "runtime/Messages.h"

#include <algorithm>
#include <charconv>
#include <sstream>

namespace sparse_attn {
namespace {

constexpr std::string_view digits = "0123456789";

/// Sets `value` from "168 registers", given " registers".
void readNumberBefore(std::string_view line, std::string_view label, int &value) {
  const size_t end = line.find(label);
  if (end == std::string_view::npos)
    return;
  const size_t start = line.substr(0, end).find_last_not_of(digits) + 1;
  std::from_chars(line.data() + start, line.data() + end, value);
}

/// The name that follows `label`, up to a quote or the line's end.
std::optional<std::string> nameAfter(std::string_view line, std::string_view label) {
  const size_t start = line.find(label);
  if (start == std::string_view::npos)
    return std::nullopt;
  line.remove_prefix(start + label.size());
  return std::string(line.substr(0, line.find_first_of("' \r")));
}

bool isAdvisory(std::string_view line) {
  const std::optional<std::string> code = nameAfter(line, "(C75");
  return code && code->find_first_not_of(digits) == 2;
}

} // namespace

std::vector<KernelReport> parsePtxasLog(std::string_view log) {
  std::vector<KernelReport> reports;
  std::vector<std::string> advisories;
  // A function that was not inlined has properties too, which are not its caller's.
  std::string described;
  std::istringstream lines{std::string(log)};
  for (std::string line; std::getline(lines, line);) {
    if (isAdvisory(line)) {
      advisories.push_back(line);
    } else if (std::optional<std::string> name = nameAfter(line, "Compiling entry function '")) {
      reports.emplace_back().name = described = *name;
    } else if (std::optional<std::string> function = nameAfter(line, "Function properties for ")) {
      described = *function;
    } else if (!reports.empty() && reports.back().name == described) {
      KernelReport &report = reports.back();
      readNumberBefore(line, " registers", report.registers);
      readNumberBefore(line, " bytes stack frame", report.stackBytes);
      readNumberBefore(line, " bytes spill stores", report.spillStoreBytes);
      readNumberBefore(line, " bytes spill loads", report.spillLoadBytes);
    }
  }

  for (const std::string &line : advisories) {
    auto isNamed = [&](const KernelReport &report) {
      return line.find("'" + report.name + "'") != std::string::npos;
    };
    const bool general = std::ranges::none_of(reports, isNamed);
    for (KernelReport &report : reports)
      if (general || isNamed(report))
        report.advisories.push_back(line);
  }
  return reports;
}

std::vector<std::string> findPtxasFaults(const Plan &plan, std::string_view log) {
  const std::vector<KernelReport> reports = parsePtxasLog(log);
  std::vector<std::string> faults;
  for (const Plan::Stage &stage : plan.stages) {
    for (const Plan::Kernel &kernel : stage.kernels) {
      const auto report = std::ranges::find(reports, kernel.name, &KernelReport::name);
      if (report == reports.end()) {
        faults.push_back(kernel.name + ": the ptxas log does not mention this kernel");
        continue;
      }
      for (const std::string &line : report->advisories)
        faults.push_back(kernel.name + ": " + line);
      if (kernel.tuned && (report->spillStoreBytes != 0 || report->spillLoadBytes != 0))
        faults.push_back(message("{}: spills, with {} bytes of stores and {} bytes of loads",
                                 kernel.name, report->spillStoreBytes, report->spillLoadBytes));
    }
  }
  return faults;
}

} // namespace sparse_attn

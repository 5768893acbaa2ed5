#include "runtime/Jit.h"

#include "runtime/Binding.h"
#include "runtime/DiskCache.h"
#include "runtime/Files.h"
#include "runtime/Messages.h"
#include "runtime/PlanJson.h"
#include "runtime/PtxasLog.h"

#include <algorithm>
#include <charconv>
#include <chrono>

namespace sparse_attn {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

/// Enough of a key to tell entries apart by eye.
std::string shortKey(const std::string &key) { return key.substr(0, 12); }

/// Makes a program's text safe as part of a file name.
std::string fileNamePart(std::string_view text) {
  std::string name(text.substr(0, 64));
  auto isSafe = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '-';
  };
  std::ranges::replace_if(name, std::not_fn(isSafe), '_');
  return name;
}

/// Neither the cache nor a dump is worth failing a call for. Warns once for each folder.
void tryWriting(const fs::path &folder, const std::function<void()> &write) {
  try {
    write();
  } catch (const Failure &failure) {
    static auto *const warned = new OnceMap<fs::path, bool>;
    warned->get(folder, [&] {
      printLine(message("warning: {}; going on without writing there", failure.what()));
      return true;
    });
  }
}

void dump(const Settings &settings, const fs::path &path, std::string_view content) {
  tryWriting(settings.dumpFolder, [&] { publishFile(path, content); });
}

/// Times one look-up, and reports it under SPARSE_ATTN_LOG.
struct Lookup {
  Clock::time_point start = Clock::now();
  const char *outcome = "hit in memory";

  void log(std::string_view level, const std::string &key, const std::string &subject) const {
    const std::chrono::duration<double, std::milli> time = Clock::now() - start;
    printLine(
        message("{} {}: {}, {:.1f} ms: {}", level, shortKey(key), outcome, time.count(), subject));
  }
};

std::optional<Plan> readPlan(const fs::path &path) {
  const std::optional<std::vector<std::string>> parts = readCacheEntry(path);
  if (!parts || parts->size() != 1)
    return std::nullopt;
  try {
    return planFromJson(parts->front());
  } catch (const Failure &) {
    return std::nullopt;
  }
}

std::optional<Binary> readBinary(const fs::path &path) {
  std::optional<std::vector<std::string>> parts = readCacheEntry(path);
  if (!parts || parts->size() != 3)
    return std::nullopt;
  return Binary{std::move((*parts)[0]), std::move((*parts)[1]), std::move((*parts)[2])};
}

std::vector<std::string> nvrtcOptionsOf(const Plan &plan, const Settings &settings) {
  std::vector<std::string> options{"--std=c++17", "--gpu-architecture=" + plan.specialization.arch,
                                   "--ptxas-options=-v"};
  // A row's place in its tile decides which copy of unrolled code it meets, and the copies could
  // be contracted differently.
  if (plan.specialization.deterministic)
    options.emplace_back("--fmad=false");
  options.insert(options.end(), settings.nvrtcOptions.begin(), settings.nvrtcOptions.end());
  return options;
}

void logKernels(const Binary &binary) {
  for (const KernelReport &report : parsePtxasLog(binary.log)) {
    printLine(message("  {}: {} registers, {} bytes of spill stores, {} bytes of spill loads",
                      report.name, report.registers, report.spillStoreBytes,
                      report.spillLoadBytes));
    for (const std::string &line : report.advisories)
      printLine("    " + line);
  }
}

} // namespace

void checkArch(const std::string &arch) {
  int number = 0;
  std::string_view suffix = "?";
  if (arch.starts_with("sm_")) {
    const char *end = arch.data() + arch.size();
    if (const auto parsed = std::from_chars(arch.data() + 3, end, number); parsed.ec == std::errc())
      suffix = {parsed.ptr, end};
  }
  if (!suffix.empty() && suffix != "a" && suffix != "f")
    refuse("the architecture must be like sm_80 or sm_90a, but is '{}'", arch);
  if (number < 80)
    fail(ErrorKind::Unsupported, "the architecture must be sm_80 or later, but is {}", arch);
}

std::shared_ptr<const Plan> Jit::plan(const ParsedProgram &program,
                                      const Specialization &specialization,
                                      const Settings &settings) {
  checkArch(specialization.arch);
  Lookup lookup;
  const std::string variant = toString(specialization);
  const std::string key = hashOf({{toolchain.compilerIdentity, program.canonicalText, variant}});

  const fs::path dumpFolder =
      settings.dumpFolder / (fileNamePart(program.signature.name) + "-" + shortKey(key));
  int stagesDumped = 0;
  StageObserver observer;
  if (!settings.dumpFolder.empty())
    observer = [&](std::string_view stage, std::string_view ir) {
      dump(settings, dumpFolder / message("{:02}-{}.mlir", stagesDumped++, fileNamePart(stage)),
           ir);
    };
  bool compiled = false;
  auto compile = [&] {
    compiled = true;
    ++counts.plansCompiled;
    Plan plan = toolchain.compileProgram(program, specialization, observer);
    plan.specialization = specialization;
    return plan;
  };

  std::shared_ptr<const Plan> result = plans.get(key, [&] {
    const bool onDisk = !settings.cacheFolder.empty();
    const fs::path path = settings.cacheFolder / "plans" / (key + ".entry");
    if (std::optional<Plan> stored = onDisk ? readPlan(path) : std::nullopt) {
      ++counts.plansRead;
      lookup.outcome = "hit on disk";
      return std::make_shared<const Plan>(std::move(*stored));
    }
    lookup.outcome = "miss, compiled";
    auto plan = std::make_shared<const Plan>(compile());
    if (onDisk)
      tryWriting(settings.cacheFolder, [&] { writeCacheEntry(path, {{planToJson(*plan)}}); });
    return plan;
  });

  if (settings.log) {
    lookup.log("plan", key, program.signature.name + ", " + variant);
    for (const Plan::Stage &stage : result->stages)
      for (const Plan::Kernel &kernel : stage.kernels)
        printLine(message("  {}: {}, {} threads, {} bytes of shared memory", kernel.name,
                          kernel.schedule, kernel.threads, kernel.sharedBytes));
    for (const std::string &remark : result->remarks)
      printLine("  remark: " + remark);
  }
  if (observer) {
    // The cache keeps no stages.
    if (!compiled)
      compile();
    dump(settings, dumpFolder / "plan.json", planToJson(*result));
    dump(settings, dumpFolder / "kernels.cu", result->source);
    dumpFolderOf(*result, dumpFolder);
  }
  return result;
}

std::shared_ptr<const Binary> Jit::binary(const Plan &plan, const Settings &settings) {
  checkArch(plan.specialization.arch);
  Lookup lookup;
  const std::vector<std::string> options = nvrtcOptionsOf(plan, settings);
  const std::string nvrtc = toolchain.nvrtcIdentity();
  std::vector<std::string_view> keyParts{nvrtc, plan.source};
  keyParts.insert(keyParts.end(), options.begin(), options.end());
  const std::string key = hashOf(keyParts);

  std::shared_ptr<const Binary> result = binaries.get(key, [&] {
    const bool onDisk = !settings.cacheFolder.empty();
    const fs::path folder = settings.cacheFolder / "cubins";
    const fs::path path = folder / (key + ".entry");
    if (std::optional<Binary> stored = onDisk ? readBinary(path) : std::nullopt) {
      ++counts.cubinsRead;
      lookup.outcome = "hit on disk";
      return std::make_shared<const Binary>(std::move(*stored));
    }
    ++counts.cubinsCompiled;
    lookup.outcome = "miss, compiled";
    auto binary = std::make_shared<const Binary>(toolchain.compileSource(plan.source, options));
    if (onDisk)
      tryWriting(settings.cacheFolder, [&] {
        publishFile(folder / (key + ".cu"), plan.source);
        writeCacheEntry(path, {{binary->cubin, binary->ptx, binary->log}});
      });
    return binary;
  });

  if (settings.log) {
    lookup.log("cubin", key, nvrtc + ", " + listOf(options, std::identity()));
    logKernels(*result);
  }
  if (!settings.dumpFolder.empty()) {
    const fs::path folder = dumpFolderOf(plan, settings.dumpFolder / ("kernels-" + shortKey(key)));
    dump(settings, folder / "kernels.cu", plan.source);
    dump(settings, folder / "kernels.ptx", result->ptx);
    dump(settings, folder / "kernels.cubin", result->cubin);
    dump(settings, folder / "ptxas.log", result->log);
  }
  return result;
}

fs::path Jit::dumpFolderOf(const Plan &plan, const fs::path &proposal) {
  const std::string key =
      hashOf({{proposal.parent_path().native(), toString(plan.specialization), plan.source}});
  return dumpFolders.get(key, [&] { return proposal; });
}

} // namespace sparse_attn

#include "runtime/Jit.h"
#include "runtime/Programs.h"
#include "tools/common/Check.h"
#include "tools/common/DeviceJob.h"
#include "tools/sparse-attn/Commands.h"
#include "tools/sparse-attn/Gpu.h"

#include <fmt/format.h>

#include <unistd.h>

namespace sparse_attn::tools {
namespace {

/// Prints what `probe` returns, or why it failed. Returns whether it succeeded.
bool report(std::string_view topic, const std::function<std::string()> &probe) {
  try {
    fmt::print("{}: {}\n", topic, probe());
    return true;
  } catch (const std::runtime_error &error) {
    fmt::print("{}: {}\n", topic, error.what());
    return false;
  }
}

std::string probeGpus() {
  std::vector<std::string> lines;
  for (const GpuInfo &gpu : listGpus())
    lines.push_back(fmt::format("{}: {}, compute capability {}.{}, {} multiprocessors, {}",
                                gpu.ordinal, gpu.name, gpu.major, gpu.minor, gpu.multiprocessors,
                                formatBytes(double(gpu.memoryBytes))));
  if (lines.empty())
    throw std::runtime_error("none is visible");
  return fmt::format("{}", fmt::join(lines, "\ngpu: "));
}

std::string probeNvrtc() {
  const NvrtcInfo &nvrtc = nvrtcInfo();
  return fmt::format("{}.{} at {}", nvrtc.major, nvrtc.minor, nvrtc.path);
}

std::string probeCache() {
  std::filesystem::path folder = Settings::fromEnvironment().cacheFolder;
  if (folder.empty())
    return "in memory only; set SPARSE_ATTN_CACHE_DIR to keep kernels between runs";
  // The first compile makes the folders that are missing.
  std::filesystem::path existing = std::filesystem::absolute(folder);
  while (!std::filesystem::exists(existing))
    existing = existing.parent_path();
  if (!std::filesystem::is_directory(existing) || access(existing.c_str(), W_OK) != 0)
    return folder.string() + " cannot be written; set SPARSE_ATTN_CACHE_DIR";
  return folder.string();
}

Job smallJob() {
  return {loadBuiltinProgram("causal"),
          {{"S", int64_t{200}}, {"H", int64_t{2}}, {"G", int64_t{2}}, {"D", int64_t{64}}}};
}

std::string compileSmallJob() {
  Job job = smallJob();
  Specialization specialization = specializationOf(job.program().signature, job.problem(), "sm_80");
  Jit::global().binary(*Jit::global().plan(job.program(), specialization));
  return "a small problem compiles";
}

std::string runSmallJob() {
  Job job = smallJob();
  job.load();
  DeviceJob onDevice(job, openGpu());
  onDevice.run();
  onDevice.fetchOutputs();
  checkOutputs(job);
  return "a small problem gives the right result on the GPU";
}

int doctor(const Arguments &) {
  fmt::print("version: {}\n", SPARSE_ATTN_VERSION);
  bool gpu =
      report("driver", [] { return "CUDA " + cudaDriverVersion(); }) && report("gpu", probeGpus);
  bool nvrtc = report("nvrtc", probeNvrtc);
  report("cache", probeCache);
  // What is absent is no fault. What is there must work.
  if (nvrtc && !report("test", gpu ? runSmallJob : compileSmallJob))
    return exitRefused;
  fmt::print("usable devices: {}\n", gpu && nvrtc ? "cuda, cpu" : "cpu");
  return exitDone;
}

} // namespace

Command doctorCommand() {
  return {"doctor", "", "Reports on the driver, the GPUs, NVRTC and the cache.", {}, doctor};
}

} // namespace sparse_attn::tools

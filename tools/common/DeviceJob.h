#pragma once

#include "runtime/Runner.h"
#include "tools/common/Job.h"

namespace sparse_attn::tools {

/// A loaded job, copied to a device and compiled for it.
class DeviceJob {
public:
  /// Prints the plan's remarks.
  DeviceJob(const Job &job, Device &device);

  const Plan &plan() const { return runner.plan(); }
  /// With the device's addresses.
  const Problem &problem() const { return runner.boundProblem(); }
  /// Queues the kernels.
  void run() const { runner.run(); }
  /// Waits for them, and copies their results into the job's outputs.
  void fetchOutputs() const;

private:
  Problem upload();

  const Job &job;
  Device &device;
  std::vector<std::shared_ptr<void>> inputs;
  std::vector<std::shared_ptr<void>> outputs;
  Runner runner;
};

void printRemarks(const Plan &plan);

/// The schedules of a plan's kernels, in order.
std::string describeSchedules(const Plan &plan);

} // namespace sparse_attn::tools

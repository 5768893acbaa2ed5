#include "tools/common/DeviceJob.h"

#include <fmt/format.h>

namespace sparse_attn::tools {
namespace {

/// Points `views` at the copies.
std::vector<std::shared_ptr<void>> copyTo(Device &device, std::span<const HostTensor> tensors,
                                          std::span<TensorView> views) {
  std::vector<std::shared_ptr<void>> copies;
  for (size_t i = 0; i < tensors.size(); ++i) {
    views[i].data = copies.emplace_back(device.allocate(tensors[i].bytes())).get();
    if (tensors[i].bytes())
      device.upload(views[i].data, tensors[i].data<void>(), tensors[i].bytes());
  }
  return copies;
}

} // namespace

DeviceJob::DeviceJob(const Job &job, Device &device)
    : job(job), device(device), runner(job.program(), upload(), device) {
  printRemarks(plan());
}

Problem DeviceJob::upload() {
  Problem problem = job.problem();
  inputs = copyTo(device, job.inputs(), problem.inputs);
  // The poison goes along, so that an element that no kernel writes shows.
  outputs = copyTo(device, job.outputs(), problem.outputs);
  return problem;
}

void DeviceJob::fetchOutputs() const {
  for (size_t i = 0; i < outputs.size(); ++i)
    if (const HostTensor &output = job.outputs()[i]; output.bytes())
      device.download(output.data<void>(), outputs[i].get(), output.bytes());
  for (size_t i = 0; i < inputs.size(); ++i)
    if (const HostTensor &input = job.inputs()[i];
        job.program().signature.inputs[i].written && input.bytes())
      device.download(input.data<void>(), inputs[i].get(), input.bytes());
}

void printRemarks(const Plan &plan) {
  for (const std::string &remark : plan.remarks)
    printMessage("remark", remark);
}

std::string describeSchedules(const Plan &plan) {
  std::vector<std::string_view> schedules;
  for (const Plan::Stage &stage : plan.stages)
    for (const Plan::Kernel &kernel : stage.kernels)
      schedules.push_back(kernel.schedule);
  return fmt::format("{}", fmt::join(schedules, "; "));
}

} // namespace sparse_attn::tools

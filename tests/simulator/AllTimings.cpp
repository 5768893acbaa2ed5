#include "tests/simulator/AllTimings.h"

#include "tests/simulator/engine/Fault.h"

#include <algorithm>

namespace sparse_attn::simulator {

void AllTimings::swapMemory(size_t other) {
  for (Copies &entry : copies)
    if (std::shared_ptr<void> allocation = entry.allocation.lock())
      std::swap_ranges(entry.ofOtherTimings[other].begin(), entry.ofOtherTimings[other].end(),
                       static_cast<std::byte *>(allocation.get()));
}

template <typename Action>
void AllTimings::forEachTiming(Action action) {
  simulator.setTiming(Timing::Late, seed);
  action(Timing::Late);
  size_t other = 0;
  for (Timing timing : {Timing::Early, Timing::Random}) {
    simulator.setTiming(timing, seed + other + 1);
    swapMemory(other);
    action(timing);
    swapMemory(other++);
  }
}

class AllTimings::Kernels final : public LoadedKernels {
public:
  Kernels(AllTimings &device, const Plan &plan)
      : device(device), kernels(device.simulator.load(plan)) {}

  void launch(size_t kernel, uint32_t blocks, std::span<const std::byte> arguments,
              void *stream) const override {
    device.forEachTiming([&](Timing) { kernels->launch(kernel, blocks, arguments, stream); });
  }

private:
  AllTimings &device;
  std::unique_ptr<LoadedKernels> kernels;
};

std::unique_ptr<LoadedKernels> AllTimings::load(const Plan &plan) {
  return std::make_unique<Kernels>(*this, plan);
}

void AllTimings::clear(void *data, size_t bytes, void *stream) {
  forEachTiming([&](Timing) { simulator.clear(data, bytes, stream); });
}

std::shared_ptr<void> AllTimings::allocate(size_t bytes) {
  std::erase_if(copies, [](const Copies &entry) { return entry.allocation.expired(); });
  std::shared_ptr<void> allocation = simulator.allocate(bytes);
  const auto *data = static_cast<const std::byte *>(allocation.get());
  std::vector<std::byte> contents(data, data + bytes);
  copies.push_back({allocation, {contents, contents}});
  return allocation;
}

void AllTimings::upload(void *to, const void *from, size_t bytes) {
  forEachTiming([&](Timing) { simulator.upload(to, from, bytes); });
}

void AllTimings::download(void *to, const void *from, size_t bytes) {
  simulator.download(to, from, bytes);
  std::span late(static_cast<const std::byte *>(to), bytes);
  forEachTiming([&](Timing timing) {
    auto differs = std::mismatch(late.begin(), late.end(), static_cast<const std::byte *>(from));
    if (differs.first != late.end())
      fault("the result depends on timing or order: late and {} timing differ at byte {} of {}",
            nameOf(timing), differs.first - late.begin(), bytes);
  });
}

} // namespace sparse_attn::simulator

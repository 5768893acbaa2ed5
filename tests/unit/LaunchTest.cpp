#include "runtime/Launch.h"
#include "tests/unit/Catch.h"
#include "tests/unit/Fixtures.h"

#include <cstring>

using namespace sparse_attn;
using namespace sparse_attn::test;

namespace {

/// Records what it is asked to do.
struct RecordingDevice : Device, LoadedKernels {
  struct Record {
    size_t kernel;
    uint32_t blocks;
    std::vector<std::byte> arguments;
    void *stream;

    template <typename T>
    T field(size_t offset) const {
      T value;
      std::memcpy(&value, &arguments.at(offset), sizeof value);
      return value;
    }
  };
  mutable std::vector<Record> launches;
  std::vector<std::pair<void *, size_t>> clears;
  TensorView described;
  void *lent = nullptr;

  void launch(size_t kernel, uint32_t blocks, std::span<const std::byte> arguments,
              void *stream) const override {
    launches.push_back({kernel, blocks, {arguments.begin(), arguments.end()}, stream});
  }
  void encodeTensorMap(const TensorView &tensor, std::span<const int> box,
                       std::span<std::byte, 128> map) override {
    described = tensor;
    std::memcpy(map.data(), static_cast<const void *>(&tensor.data), 8);
    std::memcpy(&map[8], box.data(), box.size_bytes());
  }
  void clear(void *data, size_t bytes, void *) override { clears.emplace_back(data, bytes); }
  void *counter(void *) override { return lent; }

  [[noreturn]] static void unexpected() { throw std::logic_error("a launch must not call this"); }
  std::string arch() const override { unexpected(); }
  int multiprocessors() const override { unexpected(); }
  std::unique_ptr<LoadedKernels> load(const Plan &) override { unexpected(); }
  std::shared_ptr<void> allocate(size_t) override { unexpected(); }
  void upload(void *, const void *, size_t) override { unexpected(); }
  void download(void *, const void *, size_t) override { unexpected(); }
};

struct ToyLaunch {
  Signature signature = toySignature();
  Plan plan = toyPlan();
  RecordingDevice device;
  Problem problem;

  Launch make(const Bindings &dimensions, const Bindings &parameters = {}) {
    problem = bindShapes(signature, dimensions, parameters, ElementType::BF16);
    return {signature, plan, problem, 132};
  }

  void run(const Launch &launch, uintptr_t workspace = 0x8000, size_t bytes = 4096) {
    launch.run({device, device, fakeAddress(workspace), bytes, fakeAddress(0x5)}, problem.inputs,
               problem.outputs);
  }
};

} // namespace

TEST_CASE_METHOD(ToyLaunch, "A launch fills in every kind of argument", "[launch]") {
  const Launch launch = make({{"S", int64_t{7}}, {"N", int64_t{10}}});
  CHECK(launch.workspaceBytes() == 256 + 512);
  for (const uintptr_t base : {0x10000, 0x20000}) {
    device.launches.clear();
    problem.inputs[1].data = fakeAddress(base);
    problem.outputs[0].data = fakeAddress(base + 0x1000);
    run(launch);
    const RecordingDevice::Record &attend = device.launches.at(0);
    CHECK(attend.blocks == 28);
    CHECK(attend.stream == fakeAddress(0x5));
    CHECK(attend.arguments.size() == 192);
    CHECK(attend.field<uintptr_t>(0) == base);
    CHECK(attend.field<int>(8) == 64);
    CHECK(attend.field<uintptr_t>(128) == base + 0x1000);
    CHECK(attend.field<int64_t>(136) == 128);
    CHECK(attend.field<uintptr_t>(144) == 0x8100);
    CHECK(attend.field<int32_t>(152) == 10);
    CHECK(attend.field<float>(156) == 0.25F);
    CHECK(attend.field<int64_t>(160) == -132);
  }
  CHECK(device.clears == decltype(device.clears)(2, {fakeAddress(0x8000), 28}));
}

TEST_CASE_METHOD(ToyLaunch, "A counter is cleared only if the device lends none", "[launch]") {
  plan.temporaries = {{"_tickets0", ElementType::I32, {1}}};
  Plan::Kernel &attend = plan.stages[0].kernels[0];
  attend.clears = {attend.arguments[3].tensor = "_tickets0"};
  const Launch launch = make({{"S", int64_t{7}}});
  run(launch);
  CHECK(device.launches.at(0).field<uintptr_t>(144) == 0x8000);
  CHECK(device.clears == decltype(device.clears){{fakeAddress(0x8000), 4}});

  device.launches.clear();
  device.lent = fakeAddress(0x40);
  run(launch);
  CHECK(device.launches.at(0).field<uintptr_t>(144) == 0x40);
  CHECK(device.clears.size() == 1);
}

TEST_CASE_METHOD(ToyLaunch, "Each round has its own grid and arguments", "[launch]") {
  run(make({{"S", int64_t{7}}}));
  REQUIRE(device.launches.size() == 4);
  for (int round = 0; round < 3; ++round) {
    const RecordingDevice::Record &chunk = device.launches[1 + round];
    CHECK(chunk.kernel == 1);
    CHECK(chunk.blocks == (round < 2 ? 3U : 1U));
    CHECK(chunk.field<int32_t>(0) == 3 * round);
  }
}

TEST_CASE_METHOD(ToyLaunch, "A tensor map may permute the axes", "[launch]") {
  std::vector<int> &axes = plan.stages[0].kernels[0].arguments[0].axes;
  axes = {1, 0, 2};
  run(make({{"N", int64_t{10}}}));
  const TensorView &keys = problem.inputs[1];
  CHECK(device.described.sizes[1] == 10);
  for (int axis = 0; axis < 3; ++axis) {
    CHECK(device.described.sizes[axis] == keys.sizes[axes[axis]]);
    CHECK(device.described.strides[axis] == keys.strides[axes[axis]]);
  }
  axes = GENERATE(std::vector{0, 2, 1}, std::vector{0, 0, 2}, std::vector{2});
  CHECK_THROWS_WITH(make({}), says("must name each of the 3 once"));
}

TEST_CASE_METHOD(ToyLaunch, "A tensor map is encoded once for each address and shape", "[launch]") {
  const Launch launch = make({{"N", int64_t{10}}});
  auto isEncoded = [&](const Launch &which, uintptr_t address) {
    problem.inputs[1].data = fakeAddress(address);
    device.described = {};
    run(which);
    const bool encoded = device.described.data != nullptr;
    CHECK(device.launches.at(0).field<uintptr_t>(0) == address);
    device.launches.clear();
    return encoded;
  };
  CHECK(isEncoded(launch, 0x1000));
  CHECK(!isEncoded(launch, 0x1000));
  CHECK(isEncoded(launch, 0x2000));
  CHECK(isEncoded(make({{"N", int64_t{11}}}), 0x2000));
}

TEST_CASE_METHOD(ToyLaunch, "A tensor map needs rows, and room for its matrix", "[launch]") {
  Plan::Argument &map = plan.stages[0].kernels[0].arguments[0];
  const int rank = GENERATE(0, TensorView::maxRank);
  plan.temporaries.push_back({"_odd", ElementType::BF16, std::vector<Expr>(rank, 1)});
  map.tensor = "_odd";
  map.matrix = {1, 1};
  CHECK_THROWS_WITH(make({}), says("with rows that it cannot have"));
}

TEST_CASE_METHOD(ToyLaunch, "An axis of size 1 has stride 0", "[launch]") {
  run(make({{"S", int64_t{1}}}));
  CHECK(device.launches.at(0).field<int64_t>(136) == 0);
}

TEST_CASE_METHOD(ToyLaunch, "An empty problem launches nothing", "[launch]") {
  run(make({{"S", int64_t{0}}}), 0, 0);
  CHECK(device.launches.empty());
  CHECK(device.clears.empty());
}

TEST_CASE_METHOD(ToyLaunch, "A problem past a limit is refused", "[launch]") {
  CHECK_THROWS_WITH(make({{"H", int64_t{100}}, {"G", int64_t{100}}}),
                    "too many KV heads (G = 100)");
  CHECK_THROWS_WITH(make({{"S", int64_t{1} << 29}}), says("needs 2147483648 thread blocks"));
  CHECK_THROWS_WITH(make({{"N", int64_t{1} << 31}}), "'N' must fit in 32 bits, but is 2147483648");
  CHECK_THROWS_WITH(make({}, {{"scale", 1e39}}), says("'scale' must fit in f32"));
}

TEST_CASE_METHOD(ToyLaunch, "A bad workspace is refused before any launch", "[launch]") {
  const Launch launch = make({});
  CHECK_THROWS_WITH(run(launch, 0), "the workspace must hold 512 bytes, but is null");
  CHECK_THROWS_WITH(run(launch, 0x8000, 511), "the workspace must hold 512 bytes, but holds 511");
  CHECK_THROWS_WITH(run(launch, 0x8010), says("aligned to 256 bytes, but is at 0x8010"));
  CHECK(device.launches.empty());
}

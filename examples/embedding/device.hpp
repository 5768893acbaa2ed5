// What an engine has of its own: memory, a stream and graphs. On the CPU, for trying the library
// without a GPU, all of it runs at once.
#pragma once

#include <sparse_attn/sparse_attn.hpp>

#include <cstring>
#include <functional>
#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

class Device {
public:
  virtual ~Device() = default;
  virtual sparse_attn::DeviceId id() const { return sparse_attn::DeviceId::cpu(); }
  virtual void *stream() const { return nullptr; }
  /// Zeros, which last as long as the device.
  virtual void *allocate(size_t bytes) { return buffers.emplace_back(bytes).data(); }
  /// To or from the device, after the work that is queued.
  virtual void copy(void *to, const void *from, size_t bytes) { std::memcpy(to, from, bytes); }
  /// Gives a function that queues what `work` does.
  virtual std::function<void()> capture(const std::function<void()> &work) { return work; }

private:
  std::vector<std::vector<char>> buffers;
};

#ifdef WITH_CUDA
class Gpu final : public Device {
public:
  Gpu() { check(cudaStreamCreate(&queue)); }
  ~Gpu() override { cudaStreamDestroy(queue); }

  sparse_attn::DeviceId id() const override { return sparse_attn::DeviceId::cuda(0); }
  void *stream() const override { return queue; }

  void *allocate(size_t bytes) override {
    void *data = nullptr;
    check(cudaMalloc(&data, bytes));
    allocations.emplace_back(data, cudaFree);
    check(cudaMemsetAsync(data, 0, bytes, queue));
    return data;
  }

  void copy(void *to, const void *from, size_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue));
    check(cudaStreamSynchronize(queue));
  }

  std::function<void()> capture(const std::function<void()> &work) override {
    cudaGraph_t graph = nullptr;
    check(cudaStreamBeginCapture(queue, cudaStreamCaptureModeGlobal));
    work();
    check(cudaStreamEndCapture(queue, &graph));
    cudaGraphExec_t made = nullptr;
    check(cudaGraphInstantiateWithFlags(&made, graph, 0));
    check(cudaGraphDestroy(graph));
    const std::shared_ptr<CUgraphExec_st> executable(made, cudaGraphExecDestroy);
    return [this, executable] { check(cudaGraphLaunch(executable.get(), queue)); };
  }

private:
  static void check(cudaError_t error) {
    if (error != cudaSuccess)
      throw std::runtime_error(cudaGetErrorString(error));
  }

  cudaStream_t queue = nullptr;
  std::vector<std::shared_ptr<void>> allocations;
};
#endif

inline std::unique_ptr<Device> openDevice(const std::string &name) {
#ifdef WITH_CUDA
  if (name == "cuda")
    return std::make_unique<Gpu>();
#endif
  if (name != "cpu")
    throw std::runtime_error("the device must be cpu, or cuda if this was built with CUDA");
  return std::make_unique<Device>();
}

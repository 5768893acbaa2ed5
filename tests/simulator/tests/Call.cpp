#include "tests/simulator/tests/Call.h"

#include "runtime/Launch.h"
#include "runtime/Programs.h"
#include "support/Floats.h"

#include <sys/mman.h>

#include <algorithm>
#include <random>

namespace sparse_attn::simulator {
namespace {

void forEachIndex(const TensorView &tensor,
                  const std::function<void(std::span<const int64_t>)> &visit) {
  std::vector<int64_t> index(tensor.rank);
  for (int axis = isEmpty(tensor) ? -1 : 0; axis >= 0;) {
    visit(index);
    for (axis = tensor.rank - 1; axis >= 0 && ++index[axis] == tensor.sizes[axis]; --axis)
      index[axis] = 0;
  }
}

std::vector<double> elementsOf(const TensorView &tensor) {
  std::vector<double> elements;
  forEachIndex(tensor, [&](auto index) { elements.push_back(loadElement(tensor, index)); });
  return elements;
}

} // namespace

Call::Call(std::string_view program, const Options &options)
    : Call(loadBuiltinProgram(program), options) {}

Call::Call(ParsedProgram program, const Options &options)
    : program(std::move(program)), device(options) {}

TensorView Call::input(std::string name, ElementType type, const std::vector<int64_t> &sizes,
                       const std::vector<int64_t> &strides, int64_t margin) {
  TensorView view = contiguousTensor(name, type, sizes);
  std::copy(strides.begin(), strides.end(), view.strides.begin());
  int64_t before = 0;
  int64_t elements = 1;
  for (int axis = 0; axis < view.rank; ++axis) {
    int64_t reach = (view.sizes[axis] - 1) * view.strides[axis];
    before += std::max<int64_t>(-reach, 0);
    elements += std::abs(reach);
  }
  const int64_t width = byteWidth(type);
  size_t bytes = (elements + 2 * margin) * width;
  void *mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED)
    throw std::bad_alloc();
  memory.emplace_back(mapped, [bytes](void *data) { munmap(data, bytes); });
  std::byte *first = static_cast<std::byte *>(mapped) + margin * width;
  memory.push_back(device.registerRange(first, elements * width));
  view.data = first + before * width;
  inputs.push_back({names.emplace_back(std::move(name)), view});
  return view;
}

Problem Call::bind() const { return bindInputs(program.signature, inputs, parameters); }

Problem Call::bindWithOutputs() {
  Problem problem = bind();
  for (TensorView &output : problem.outputs)
    output.data = memory.emplace_back(device.allocate(contiguousBytes(output))).get();
  return problem;
}

Specialization Call::specialization() const {
  return specializationOf(program.signature, bind(), device.arch());
}

std::vector<std::vector<double>> Call::runForAll(const Plan &plan) {
  Problem problem = bindWithOutputs();
  Launch launch(program.signature, plan, problem, device.multiprocessors());
  workspace = device.allocate(launch.workspaceBytes());
  std::unique_ptr<LoadedKernels> kernels = device.load(plan);
  launch.run({device, *kernels, workspace.get(), launch.workspaceBytes()}, problem.inputs,
             problem.outputs);
  std::vector<std::vector<double>> outputs;
  std::ranges::transform(problem.outputs, std::back_inserter(outputs), elementsOf);
  return outputs;
}

std::vector<double> Call::reference() {
  Problem problem = bindWithOutputs();
  interpret(program, {problem.symbols, problem.inputs}, problem.outputs);
  return elementsOf(problem.outputs.front());
}

std::vector<double> Call::temporary(const Plan &plan, std::string_view name) const {
  Bindings symbols = bind().symbols;
  symbols[std::string(Plan::multiprocessors)] = int64_t{device.multiprocessors()};
  auto *place = static_cast<std::byte *>(workspace.get());
  for (const Plan::Temporary &temporary : plan.temporaries) {
    std::vector<int64_t> sizes;
    sizes.reserve(temporary.shape.size());
    for (const Expr &size : temporary.shape)
      sizes.push_back(size.evaluateInteger(symbols));
    TensorView view = contiguousTensor(temporary.name, temporary.type, sizes);
    view.data = place;
    if (temporary.name == name)
      return elementsOf(view);
    constexpr size_t unit = Launch::workspaceAlignment;
    place += (contiguousBytes(view) + unit - 1) / unit * unit;
  }
  throw std::invalid_argument("the plan has no such temporary");
}

void fill(const TensorView &tensor, const std::function<double(std::span<const int64_t>)> &value) {
  forEachIndex(tensor, [&](auto index) { storeElement(tensor, index, value(index)); });
}

void fillNoise(const TensorView &tensor, unsigned seed) {
  std::mt19937 random(seed);
  fill(tensor, [&](auto) { return double(random()) * 0x1p-31 - 1; });
}

bool agrees(std::span<const double> got, std::span<const double> expected) {
  if (got.size() != expected.size())
    return false;
  double error = 0;
  double norm = 0;
  for (size_t index = 0; index < got.size(); ++index) {
    error += (got[index] - expected[index]) * (got[index] - expected[index]);
    norm += expected[index] * expected[index];
  }
  return error <= 5e-3 * 5e-3 * norm;
}

} // namespace sparse_attn::simulator

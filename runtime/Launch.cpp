#include "runtime/Launch.h"

#include "runtime/Messages.h"
#include "support/SlidingMap.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

namespace sparse_attn {
namespace {

// A 4-byte field is the first half of its 64-bit value.
static_assert(std::endian::native == std::endian::little);

using ArgumentKind = Plan::Argument::Kind;

constexpr size_t tensorMapBytes = LaunchRecipe::tensorMapBytes;
constexpr int64_t maxBlocks = std::numeric_limits<int32_t>::max();
constexpr int64_t maxRounds = int64_t{1} << 22;

void insertAxis(TensorView &tensor, int axis, int64_t size, int64_t stride) {
  std::shift_right(tensor.sizes.begin() + axis, tensor.sizes.end(), 1);
  std::shift_right(tensor.strides.begin() + axis, tensor.strides.end(), 1);
  tensor.sizes[axis] = size;
  tensor.strides[axis] = stride;
  ++tensor.rank;
}

/// What a tensor map describes.
TensorView described(const TensorView &tensor, void *data, const Plan::Argument &map) {
  TensorView whole = tensor;
  if (!map.matrix.empty()) {
    whole.sizes[whole.rank - 1] = map.matrix.back();
    insertAxis(whole, whole.rank - 1, map.matrix.front(), map.matrix.back());
  }
  TensorView result = whole;
  result.data = data;
  for (size_t i = 0; i < map.axes.size(); ++i) {
    result.sizes[i] = whole.sizes[map.axes[i]];
    result.strides[i] = whole.strides[map.axes[i]];
  }
  if (map.slidingAxis < 0)
    return result;
  result.rank = static_cast<int>(map.axes.size());
  // A kernel slides by the stride that it is given, which is 0 for a single row.
  if (result.sizes[map.slidingAxis] <= 1)
    result.strides[map.slidingAxis] = 0;
  result.sizes[map.slidingAxis] =
      isEmpty(whole) ? 0 : map.box[offsetShifts.size() + map.slidingAxis];
  for (const int shift : offsetShifts)
    insertAxis(result, 0, int64_t{1} << offsetDigitBits,
               (int64_t{1} << shift) / byteWidth(result.type));
  return result;
}

} // namespace

class Launch::Builder {
public:
  Builder(const Problem &problem, int multiprocessors, Launch &launch)
      : launch(launch), recipe(*launch.recipe), problem(problem),
        symbols(withMultiprocessors(problem.symbols, multiprocessors)),
        values(recipe.table, symbols) {}

  void build() {
    for (const auto &[condition, guard] : recipe.guards)
      if (toDouble(values.number(condition)) == 0)
        checkRequirements({&guard, 1}, values.bindings(), ErrorKind::Unsupported);
    launch.temporaries.reserve(recipe.temporaries.size());
    for (const LaunchRecipe::Temporary &temporary : recipe.temporaries)
      addTemporary(temporary);
    launch.arguments.resize(recipe.argumentBytes);
    for (const LaunchRecipe::Stage &stage : recipe.stages)
      addStage(stage);
  }

private:
  static Bindings withMultiprocessors(Bindings symbols, int count) {
    symbols[std::string(Plan::multiprocessors)] = int64_t{count};
    return symbols;
  }

  void addTemporary(const LaunchRecipe::Temporary &temporary) {
    sizes.clear();
    for (const ExprTable::Slot size : temporary.shape)
      sizes.push_back(values.integer(size));
    const TensorView view = contiguousTensor(temporary.name, temporary.type, sizes);
    const size_t bytes = contiguousBytes(view);
    launch.temporaries.push_back({view, launch.workspaceSize, bytes});
    const size_t padded =
        (bytes + workspaceAlignment - 1) / workspaceAlignment * workspaceAlignment;
    if (__builtin_add_overflow(launch.workspaceSize, padded, &launch.workspaceSize))
      fail(ErrorKind::Unsupported, "the size of the workspace overflows 64 bits");
  }

  void addStage(const LaunchRecipe::Stage &stage) {
    values.count(0);
    const int64_t rounds = countOf(stage.rounds, maxRounds, "rounds of launches");
    launch.rounds.push_back(static_cast<size_t>(rounds));
    if (rounds > 0)
      for (const Kernel &kernel : stage.kernels)
        fillStruct(kernel);
    for (int64_t round = 0; round < rounds; ++round) {
      values.count(round);
      for (const Kernel &kernel : stage.kernels) {
        launch.roundValues.push_back(countOf(kernel.blocks, maxBlocks, "thread blocks"));
        for (const LaunchRecipe::NumberField &field : kernel.roundFields)
          launch.roundValues.push_back(bitsOf(field));
      }
    }
  }

  void fillStruct(const Kernel &kernel) {
    auto put = [&](size_t offset, uint64_t bits, size_t bytes) {
      std::memcpy(&launch.arguments[kernel.firstByte + offset], &bits, bytes);
    };
    for (const LaunchRecipe::NumberField &field : kernel.fixedFields)
      put(field.offset, bitsOf(field), field.bytes());
    for (const auto &[offset, tensor, axis] : kernel.strideFields) {
      const TensorView &view = launch.tensorAt(tensor, problem.inputs, problem.outputs);
      if (view.sizes[axis] > 1 && !isEmpty(view))
        put(offset, static_cast<uint64_t>(view.strides[axis] * byteWidth(view.type)), 8);
    }
  }

  int64_t countOf(ExprTable::Slot slot, int64_t limit, std::string_view what) const {
    const int64_t count = values.integer(slot);
    if (count < 0 || count > limit)
      fail(ErrorKind::Unsupported, "the problem needs {} {}{}, but the limit is {}", count, what,
           describeValues(recipe.table[slot], values.bindings()), limit);
    return count;
  }

  uint64_t bitsOf(const LaunchRecipe::NumberField &field) const {
    const Expr &expr = recipe.table[field.value];
    if (field.kind == ArgumentKind::Float32) {
      const double value = toDouble(values.number(field.value));
      if (std::abs(value) > std::numeric_limits<float>::max())
        fail(ErrorKind::Unsupported, "'{}' must fit in f32, but is {}", expr.str(), value);
      return std::bit_cast<uint32_t>(static_cast<float>(value));
    }
    const int64_t value = values.integer(field.value);
    if (field.kind == ArgumentKind::Int32 && !std::in_range<int32_t>(value))
      fail(ErrorKind::Unsupported, "'{}' must fit in 32 bits, but is {}", expr.str(), value);
    return static_cast<uint64_t>(value);
  }

  Launch &launch;
  const LaunchRecipe &recipe;
  const Problem &problem;
  const Bindings symbols;
  ExprTable::Values values;
  std::vector<int64_t> sizes;
};

/// Gathers launches, so that the device gets many at once.
class Launch::Queue {
public:
  explicit Queue(const LaunchTarget &target) : target(target) {}

  /// Gives a copy of the kernel's struct, to fill in before the next `add` or `flush`.
  std::span<std::byte> add(size_t kernel, uint32_t blocks, std::span<const std::byte> fixed) {
    const size_t bytes = fixed.size();
    if (count == launches.size() || used + bytes > structs.size())
      flush();
    const std::span<std::byte> arguments = std::span(structs).subspan(used, bytes);
    std::ranges::copy(fixed, arguments.begin());
    used += (bytes + tensorMapBytes - 1) / tensorMapBytes * tensorMapBytes;
    launches[count++] = {kernel, blocks, arguments};
    return arguments;
  }

  void flush() {
    if (count != 0)
      target.kernels.launchAll(std::span(launches).first(count), target.stream);
    count = used = 0;
  }

private:
  alignas(tensorMapBytes) std::array<std::byte, 8 * LaunchRecipe::maxArgumentBytes> structs;
  std::array<KernelLaunch, 64> launches;
  const LaunchTarget &target;
  size_t count = 0;
  size_t used = 0;
};

Launch::Launch(const Signature &signature, const Plan &plan, const Problem &problem,
               int multiprocessors)
    : Launch(std::make_shared<const LaunchRecipe>(signature, plan), problem, multiprocessors) {}

Launch::Launch(std::shared_ptr<const LaunchRecipe> recipe, const Problem &problem,
               int multiprocessors)
    : recipe(std::move(recipe)) {
  Builder(problem, multiprocessors, *this).build();
}

const TensorView &Launch::tensorAt(size_t index, std::span<const TensorView> inputs,
                                   std::span<const TensorView> outputs) const {
  if (index < inputs.size())
    return inputs[index];
  index -= inputs.size();
  return index < outputs.size() ? outputs[index] : temporaries[index - outputs.size()].view;
}

void Launch::checkWorkspace(const LaunchTarget &target) const {
  if (workspaceSize == 0)
    return;
  if (!target.workspace)
    refuse("the workspace must hold {} bytes, but is null", workspaceSize);
  if (target.workspaceBytes < workspaceSize)
    refuse("the workspace must hold {} bytes, but holds {}", workspaceSize, target.workspaceBytes);
  if (reinterpret_cast<uintptr_t>(target.workspace) % workspaceAlignment != 0)
    refuse("the workspace must be aligned to {} bytes, but is at {}", workspaceAlignment,
           target.workspace);
}

void Launch::run(const LaunchTarget &target, std::span<const TensorView> inputs,
                 std::span<const TensorView> outputs) const {
  checkWorkspace(target);
  Queue queue(target);
  const uint64_t *values = roundValues.data();
  for (size_t stage = 0; stage < rounds.size(); ++stage) {
    for (size_t round = 0; round < rounds[stage]; ++round) {
      for (const Kernel &kernel : recipe->stages[stage].kernels) {
        runKernel(kernel, values, target, inputs, outputs, queue);
        values += 1 + kernel.roundFields.size();
      }
    }
  }
  queue.flush();
}

void Launch::runKernel(const Kernel &kernel, const uint64_t *values, const LaunchTarget &target,
                       std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                       Queue &queue) const {
  auto *workspace = static_cast<std::byte *>(target.workspace);
  auto clear = [&](size_t index) {
    const Temporary &temporary = temporaries[index];
    queue.flush();
    target.device.clear(workspace + temporary.offset, temporary.bytes, target.stream);
  };
  const bool counts = kernel.counter && temporaries[*kernel.counter].bytes == sizeof(int32_t);
  // Even with no blocks to fill them, later kernels may read the zeros.
  for (const size_t index : kernel.clears)
    if (temporaries[index].bytes != 0 && !(counts && index == kernel.counter))
      clear(index);

  const auto blocks = static_cast<uint32_t>(*values++);
  if (blocks == 0)
    return;
  void *counter = counts ? target.device.counter(target.stream) : nullptr;
  if (counts && !counter)
    clear(*kernel.counter);

  const std::span<std::byte> fields =
      queue.add(kernel.index, blocks, std::span(arguments).subspan(kernel.firstByte, kernel.bytes));
  for (const LaunchRecipe::NumberField &field : kernel.roundFields)
    std::memcpy(&fields[field.offset], values++, field.bytes());
  const size_t given = inputs.size() + outputs.size();
  for (const LaunchRecipe::TensorField &field : kernel.tensorFields) {
    const TensorView &layout = tensorAt(field.tensor, inputs, outputs);
    void *data = layout.data;
    if (field.tensor >= given) {
      const size_t index = field.tensor - given;
      data = counter && index == kernel.counter ? counter : workspace + temporaries[index].offset;
    }
    std::byte *place = &fields[field.offset];
    if (!field.map) {
      std::memcpy(place, static_cast<const void *>(&data), sizeof data);
      continue;
    }
    thread_local RecentMaps recent;
    const RecentMaps::Map map(place, tensorMapBytes);
    recent.fill({mapOwner, kernel.firstByte + field.offset, &target.device, data}, map, [&] {
      target.device.encodeTensorMap(described(layout, data, *field.map), field.map->box, map);
    });
  }
}

} // namespace sparse_attn

#include "tools/common/RandomInputs.h"

#include "support/Floats.h"
#include "support/Parallel.h"

#include <cmath>
#include <numbers>

namespace sparse_attn::tools {
namespace {

/// SplitMix64. Starting a stream costs nothing, so each row has its own. The standard library's
/// distributions differ between implementations.
class Random {
public:
  Random(std::string_view name, int64_t stream) {
    for (char character : name)
      state = bits() ^ uint8_t(character);
    state = bits() ^ stream;
    state = bits();
  }

  uint64_t bits() {
    uint64_t z = state += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }
  /// In [0, 1).
  double uniform() { return double(bits() >> 11) * 0x1p-53; }
  /// In [0, end).
  int64_t below(int64_t end) { return int64_t(uniform() * double(end)); }
  double normal() {
    double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

private:
  uint64_t state = 0;
};

/// Calls `fill(random, number, elements)` for each run of `width` elements, on all cores.
template <typename T, typename Fill>
void fillRuns(const HostTensor &tensor, int64_t width, const Fill &fill) {
  onAllCores((tensor.elements() + width - 1) / width, [&](WorkQueue &queue) {
    Fill ownFill = fill; // A thread has its own copy of any scratch memory.
    while (std::optional<int64_t> run = queue.next()) {
      Random random(tensor.name(), *run);
      int64_t first = *run * width;
      ownFill(random, *run,
              std::span(tensor.data<T>() + first, std::min(width, tensor.elements() - first)));
    }
  });
}

template <typename T, typename Draw>
void fillEach(const HostTensor &tensor, const Draw &draw) {
  fillRuns<T>(tensor, 1 << 16, [&](Random &random, int64_t, std::span<T> elements) {
    for (T &element : elements)
      element = T(draw(random));
  });
}

/// Picks from a table of normal samples: a logarithm for each element would take most of a
/// benchmark's time.
template <typename Bits>
void fillNormalBits(const HostTensor &tensor, double mean, double deviation) {
  constexpr size_t samples = 1 << 14;
  std::vector<Bits> table(samples);
  Random random(tensor.name(), -1);
  for (size_t i = 0; i < samples; i += 2) {
    double sample = deviation * random.normal();
    storeElement(&table[i], tensor.type(), mean + sample);
    storeElement(&table[i + 1], tensor.type(), mean - sample);
  }
  fillEach<Bits>(tensor, [&](Random &random) { return table[random.bits() % samples]; });
}

void fillNormal(const HostTensor &tensor, double mean, double deviation) {
  if (tensor.type() == ElementType::F32)
    fillNormalBits<uint32_t>(tensor, mean, deviation);
  else
    fillNormalBits<uint16_t>(tensor, mean, deviation);
}

/// The usual angles, with the base 10000.
void fillRotary(const HostTensor &tensor, bool sine) {
  std::vector<double> frequencies(tensor.shape().back());
  for (size_t i = 0; i < frequencies.size(); ++i)
    frequencies[i] = std::pow(1e4, -double(i) / double(frequencies.size()));
  auto fill = [&](Random &, int64_t position, std::span<float> pairs) {
    for (size_t i = 0; i < pairs.size(); ++i) {
      double angle = double(position) * frequencies[i];
      pairs[i] = float(sine ? std::sin(angle) : std::cos(angle));
    }
  };
  fillRuns<float>(tensor, std::ssize(frequencies), fill);
}

void fillLists(const HostTensor &tensor, int64_t keys) {
  auto fill = [keys, listed = std::vector<bool>(keys)](Random &random, int64_t,
                                                       std::span<int32_t> list) mutable {
    // Floyd's sampling, with each new key put at a random place.
    int64_t count = std::min(keys, std::ssize(list));
    for (int64_t i = 0; i < count; ++i) {
      int64_t last = keys - count + i;
      int64_t key = random.below(last + 1);
      list[i] = int32_t(listed[key] ? last : key);
      listed[list[i]] = true;
      std::swap(list[i], list[random.below(i + 1)]);
    }
    for (int32_t key : list.first(count))
      listed[key] = false;
    std::ranges::fill(list.subspan(count), -1);
  };
  fillRuns<int32_t>(tensor, tensor.shape().back(), fill);
}

/// About a dozen documents, many short and a few long.
void fillDocumentIds(const HostTensor &tensor) {
  auto fill = [](Random &random, int64_t, std::span<int32_t> ids) {
    int32_t document = -1;
    int64_t remaining = 0;
    for (int32_t &id : ids) {
      if (remaining == 0) {
        remaining = 1 + int64_t(std::pow(random.uniform(), 2) * double(ids.size()) / 4);
        ++document;
      }
      --remaining;
      id = document;
    }
  };
  fillRuns<int32_t>(tensor, tensor.shape().back(), fill);
}

/// A tenth of the blocks, and the diagonal that ends in the last one.
void fillBlocks(const HostTensor &tensor) {
  int64_t columns = tensor.shape().back();
  int64_t rows = tensor.shape().size() > 1 ? tensor.shape().last(2).front() : 1;
  fillRuns<uint8_t>(tensor, columns, [&](Random &random, int64_t row, std::span<uint8_t> flags) {
    for (uint8_t &flag : flags)
      flag = random.below(10) == 0;
    flags[std::max<int64_t>(row % rows + columns - rows, 0)] = 1;
  });
}

void fillIntegers(const HostTensor &tensor, int64_t least, int64_t most) {
  fillEach<int32_t>(tensor, [&](Random &random) { return least + random.below(most - least + 1); });
}

} // namespace

void fillRandom(const HostTensor &tensor, Signature::Content content, int64_t limit) {
  using enum Signature::Content;
  if (tensor.elements() == 0)
    return;
  limit = std::clamp<int64_t>(limit, 0, INT32_MAX);
  if (tensor.type() == ElementType::F32 && (content == RotaryCos || content == RotarySin))
    fillRotary(tensor, content == RotarySin);
  else if (content == NormWeights || content == NormOffsets)
    fillNormal(tensor, content == NormWeights ? 1 : 0, 0.1);
  else if (isFloat(tensor.type()))
    fillNormal(tensor, 0, 1);
  else if (tensor.type() == ElementType::Bool && content == Blocks)
    fillBlocks(tensor);
  else if (tensor.type() == ElementType::Bool)
    fillEach<uint8_t>(tensor, [](Random &random) { return random.below(2); });
  else if (content == Indices)
    fillLists(tensor, limit);
  else if (content == DocumentIds)
    fillDocumentIds(tensor);
  else if (content == Counts)
    fillIntegers(tensor, limit / 2, limit);
  else if (content == PrefixLengths)
    fillIntegers(tensor, limit / 8, limit / 2);
  else
    fillIntegers(tensor, 0, 15);
}

} // namespace sparse_attn::tools

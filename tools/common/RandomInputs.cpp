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
  ElementType type = tensor.type() == ElementType::U8 ? ElementType::E4M3 : tensor.type();
  Random random(tensor.name(), -1);
  for (size_t i = 0; i < samples; i += 2) {
    double sample = deviation * random.normal();
    storeElement(&table[i], type, mean + sample);
    storeElement(&table[i + 1], type, mean - sample);
  }
  fillEach<Bits>(tensor, [&](Random &random) { return table[random.bits() % samples]; });
}

void fillNormal(const HostTensor &tensor, double mean, double deviation) {
  if (tensor.type() == ElementType::F32)
    fillNormalBits<uint32_t>(tensor, mean, deviation);
  else if (byteWidth(tensor.type()) == 1)
    fillNormalBits<uint8_t>(tensor, mean, deviation);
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

/// The first request is the longest, and the third of four or more is empty. A request takes the
/// same share of every length, so it has no fewer keys than queries.
int64_t lengthOf(int64_t request, int64_t requests, int64_t longest) {
  if (request == 2 && requests > 3)
    return 0;
  double share = request == 0 ? 1 : 0.25 + 0.75 * Random("lengths", request).uniform();
  return int64_t(std::ceil(share * double(longest)));
}

void fillLengths(const HostTensor &tensor, int64_t longest) {
  for (int64_t i = 0; i < tensor.elements(); ++i)
    tensor.data<int32_t>()[i] = int32_t(lengthOf(i, tensor.elements(), longest));
}

void fillOffsets(const HostTensor &tensor, int64_t longest, int64_t rows) {
  for (int64_t i = 0, end = 0; i < tensor.elements(); ++i) {
    tensor.data<int32_t>()[i] = int32_t(end);
    end = std::min(end + lengthOf(i, tensor.elements() - 1, longest), rows);
  }
}

/// All pages in a random order, and -1 once they run out.
void fillPages(const HostTensor &tensor, int64_t pages) {
  std::vector<int32_t> order(pages);
  Random random(tensor.name(), 0);
  for (int64_t i = 0; i < pages; ++i) {
    order[i] = int32_t(i);
    std::swap(order[i], order[random.below(i + 1)]);
  }
  order.resize(tensor.elements(), -1);
  std::ranges::copy(order, tensor.data<int32_t>());
}

/// The largest code is this many deviations.
constexpr double codeRange = 4;

float scaleFor(Random &random, double largestCode) {
  return float(codeRange / largestCode * (0.75 + random.uniform() / 2));
}

/// Each line of the last axis has `codes` codes, then `scales` scales, then bf16.
void fillRecords(const HostTensor &tensor, int64_t codes, int64_t scales) {
  fillNormal(tensor, 0, 448 / codeRange);
  fillRuns<std::byte>(tensor, tensor.shape().back(), [&](Random &random, int64_t, auto line) {
    int64_t place = codes;
    for (; place < codes + 4 * scales; place += 4)
      storeElement(&line[place], ElementType::F32, scaleFor(random, 448));
    for (; place + 2 <= std::ssize(line); place += 2)
      storeElement(&line[place], ElementType::BF16, (random.uniform() - 0.5) * 3.5);
  });
}

/// False if the content is none of those of views.
bool fillStorage(const HostTensor &tensor, Signature::Content content, int64_t limit,
                 int64_t total) {
  using enum Signature::Content;
  int64_t indexerRows = tensor.shape().back() / (limit + 4);
  if (content == Offsets)
    fillOffsets(tensor, limit, total);
  else if (content == Lengths)
    fillLengths(tensor, limit);
  else if (content == Pages)
    fillPages(tensor, limit);
  else if (content == Status)
    fillIntegers(tensor, 0, 0);
  else if (content == Scales)
    fillEach<float>(tensor, [&](Random &random) { return scaleFor(random, double(limit)); });
  else if (content == LatentRecords)
    fillRecords(tensor, limit / 128 * 128, limit / 128);
  else if (content == IndexerRecords)
    fillRecords(tensor, indexerRows * limit, indexerRows);
  else if (byteWidth(tensor.type()) == 1 && tensor.type() != ElementType::Bool)
    fillNormal(tensor, 0, (tensor.type() == ElementType::I8 ? 127 : 448) / codeRange);
  else
    return false;
  return true;
}

} // namespace

void fillRandom(const HostTensor &tensor, Signature::Content content, int64_t limit,
                int64_t total) {
  using enum Signature::Content;
  if (tensor.elements() == 0)
    return;
  limit = std::clamp<int64_t>(limit, 0, INT32_MAX);
  if (fillStorage(tensor, content, limit, total))
    return;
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
  else if (tensor.type() == ElementType::I64)
    fillEach<int64_t>(tensor, [](Random &random) { return random.below(16); });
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

#include "bindings/onnxruntime/StrictCheck.h"

#include <algorithm>
#include <span>

namespace sparse_attn::ort {
namespace {

enum Code {
  BadCount = 1,
  BadPadding,
  NegativeIndex,
  IndexPastEnd,
  RepeatedIndex,
  FutureIndex,
  BadLength,
  BadPosition
};

template <typename... Args>
[[noreturn]] void report(Code code, fmt::format_string<Args...> pattern, Args &&...arguments) {
  refuse("validation failed with code {}: {}", int(code),
         fmt::format(pattern, std::forward<Args>(arguments)...));
}

template <typename T>
std::vector<T> download(const std::optional<Value> &value, Memory &memory) {
  std::vector<T> host(value ? value->bytes / sizeof(T) : 0);
  if (!host.empty())
    memory.download(host.data(), value->data, value->bytes);
  return host;
}

/// The row may name `keys` rows, and none after `last`. Sorts its active entries.
void checkRow(int64_t row, std::span<int32_t> entries, int32_t count, int64_t keys, int64_t last) {
  if (count < 0 || count > std::ssize(entries))
    report(BadCount, "selected_counts[{}] must be from 0 to {}, but is {}", row, entries.size(),
           count);
  for (const int32_t padding : entries.subspan(count))
    if (padding != -1)
      report(BadPadding,
             "row {} of selected_indices must hold -1 after its {} entries, but holds {}", row,
             count, padding);
  const std::span active = entries.first(count);
  std::ranges::sort(active);
  if (active.empty())
    return;
  if (active.front() < 0)
    report(NegativeIndex, "row {} of selected_indices holds {} within its count", row,
           active.front());
  if (active.back() >= keys)
    report(IndexPastEnd, "row {} of selected_indices holds {}, but there are {} keys", row,
           active.back(), keys);
  if (const auto repeat = std::ranges::adjacent_find(active); repeat != active.end())
    report(RepeatedIndex, "row {} of selected_indices holds {} twice", row, *repeat);
  if (active.back() > last)
    report(FutureIndex, "row {} of selected_indices holds {}, which is after its token's slot {}",
           row, active.back(), last);
}

} // namespace

void checkStrictly(const Inputs &inputs, const Attributes &attributes, Memory &memory) {
  std::vector indices = download<int32_t>(inputs[SelectedIndices], memory);
  const std::vector counts = download<int32_t>(inputs[SelectedCounts], memory);
  const std::vector lastSlots = download<int32_t>(inputs[SeqlensK], memory);
  const std::vector positions = download<int64_t>(inputs[PositionIds], memory);
  for (int64_t request = 0; request < inputs.batch; ++request) {
    const int64_t length = int64_t{lastSlots[request]} + 1;
    if (length < inputs.tokens || length > inputs.totalLength)
      report(
          BadLength,
          "seqlens_k[{}] + 1 must be from the {} tokens to total_sequence_length ({}), but is {}",
          request, inputs.tokens, inputs.totalLength, length);
    const int64_t keys = attributes.local ? inputs.auxiliaryLength : length;
    for (int64_t token = 0; token < inputs.tokens; ++token) {
      const int64_t row = request * inputs.tokens + token, slot = length - inputs.tokens + token;
      checkRow(row, std::span(indices).subspan(row * inputs.listWidth, inputs.listWidth),
               counts[row], keys, attributes.local ? keys : slot);
      const int64_t position = positions.empty() ? slot : positions[row];
      if (attributes.rotary && (position < 0 || position >= inputs[CosCache]->shape[0]))
        report(BadPosition, "token {} of request {} has the position {}, but cos_cache has {} rows",
               token, request, position, inputs[CosCache]->shape[0]);
    }
  }
}

} // namespace sparse_attn::ort

#include "bindings/onnxruntime/Inputs.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace sparse_attn::ort {
namespace {

constexpr auto floats = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
constexpr auto int32 = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32;
constexpr int64_t any = -1;

constexpr std::array<SlotInfo, SlotCount> slots{{
    {"query", floats, true},
    {"key"},
    {"value"},
    {"past_key"},
    {"past_value"},
    {"auxiliary_key"},
    {"auxiliary_value"},
    {"selected_indices", int32, true},
    {"selected_counts", int32, true},
    {"seqlens_k", int32, true},
    {"total_sequence_length", int32, true},
    {"cos_cache"},
    {"sin_cache"},
    {"position_ids", ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64},
    {"q_norm_weight"},
    {"k_norm_weight"},
    {"head_sink"},
    {"committed_length", int32},
    {"key_scale", ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT},
    {"value_scale", ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT},
}};

} // namespace

const SlotInfo &infoOf(size_t slot) { return slots.at(slot); }

Inputs::Inputs(const OrtKernelContext *context, const Attributes &attributes) {
  size_t count = 0;
  check(api().KernelContext_GetInputCount(context, &count));
  for (size_t slot = 0; slot < std::min(count, values.size()); ++slot) {
    const OrtValue *handle = nullptr;
    check(api().KernelContext_GetInput(context, slot, &handle));
    values[slot] = Value::of(handle);
  }
  checkPresence(attributes);

  const Shape &query = values[Query]->shape;
  if (query.size() != 3 || values[Query]->bytes == 0)
    refuse("query must be [batch, tokens, width], with no size of 0, but is {}", query);
  batch = query[0];
  tokens = query[1];
  headSize = attributes.heads.sizeFrom(query[2], packed());
  const int64_t groups = attributes.heads.keys;
  for (const Slot slot : {NewKey, NewValue})
    expect(slot, {batch, tokens, groups * headSize}, "batch, tokens, kv_num_heads * head size");

  auto expectCaches = [&](Slot key, Slot value) {
    constexpr std::string_view names = "batch, kv_num_heads, length, head size";
    const int64_t length = expect(key, {batch, groups, any, headSize}, names);
    expect(value, {batch, groups, length, headSize}, names);
    return length;
  };
  capacity = values[PastKey] ? expectCaches(PastKey, PastValue) : tokens;
  auxiliaryLength = expectCaches(AuxiliaryKey, AuxiliaryValue);
  listWidth = expect(SelectedIndices, {batch * tokens, any}, "batch * tokens, width");
  expect(SelectedCounts, {batch * tokens}, "batch * tokens");
  expect(SeqlensK, {batch}, "batch");
  expect(PositionIds, {batch, tokens}, "batch, tokens");
  for (const Slot slot : {QueryNormWeight, KeyNormWeight})
    expect(slot, {headSize}, "head size");
  expect(HeadSink, {attributes.heads.queries}, "num_heads");
  checkRotary(attributes);
  readTotalLength();
}

void Inputs::checkPresence(const Attributes &attributes) const {
  for (size_t slot = 0; slot < SlotCount; ++slot)
    if (slots[slot].required && !values[slot])
      refuse("the input {} is required", slots[slot].name);
  for (const Slot first : {NewKey, PastKey, CosCache, QueryNormWeight})
    if (values[first].has_value() != values[first + 1].has_value())
      refuse("{} and {} must be given together", slots[first].name, slots[first + 1].name);
  for (const Slot slot : {CommittedLength, KeyScale, ValueScale})
    if (values[slot])
      refuse("sparse-attn does not implement the input {}", slots[slot].name);
  if (attributes.rotary && !values[CosCache])
    refuse("do_rotary needs cos_cache and sin_cache");
  if (!attributes.local && (values[AuxiliaryKey] || values[AuxiliaryValue]))
    refuse("selected_kv_source main takes no auxiliary_key or auxiliary_value");
  if (attributes.local && !values[AuxiliaryKey])
    refuse("selected_kv_source auxiliary needs auxiliary_key");
  if (attributes.local && !values[AuxiliaryValue] && !attributes.auxiliaryShared)
    refuse("auxiliary_value is required unless auxiliary_kv_shared is 1");
}

void Inputs::checkRotary(const Attributes &attributes) const {
  if (!values[CosCache])
    return;
  const int64_t pairs = expect(CosCache, {any, any}, "positions, pairs");
  expect(SinCache, values[CosCache]->shape, "positions, pairs");
  if (attributes.rotaryOffset % 8 != 0)
    refuse("rotary_offset must be a multiple of 8, but is {}", attributes.rotaryOffset);
  if (pairs < 1 || pairs > (headSize - attributes.rotaryOffset) / 2)
    refuse(
        "the {} pairs of cos_cache must be 1 or more, and fit between rotary_offset ({}) and the "
        "head size ({})",
        pairs, attributes.rotaryOffset, headSize);
}

void Inputs::readTotalLength() {
  const Value &total = *values[TotalSequenceLength];
  if (!total.shape.empty() && total.shape != Shape{1})
    refuse("total_sequence_length must be a scalar or [1], but is {}", total.shape);
  totalLength = *static_cast<const int32_t *>(total.data);
  if (!values[PastKey] && totalLength != tokens)
    refuse("without a past, total_sequence_length must equal the {} tokens, but is {}", tokens,
           totalLength);
  if (totalLength < tokens || totalLength > capacity)
    refuse("total_sequence_length must be from the {} tokens to the cache's capacity of {}, but is "
           "{}",
           tokens, capacity, totalLength);
}

int64_t Inputs::expect(Slot slot, const Shape &shape, std::string_view names) const {
  if (!values[slot])
    return 0;
  const Shape &given = values[slot]->shape;
  int64_t open = 0;
  auto fits = [&](int64_t wanted, int64_t size) {
    open = wanted == any ? size : open;
    return wanted == any || wanted == size;
  };
  if (std::ranges::equal(shape, given, fits))
    return open;
  std::vector<std::string> wanted;
  wanted.reserve(shape.size());
  for (const int64_t size : shape)
    wanted.push_back(size == any ? "any" : std::to_string(size));
  refuse("{} must be [{}] = [{}], but is {}", slots[slot].name, names, fmt::join(wanted, ", "),
         given);
}

} // namespace sparse_attn::ort

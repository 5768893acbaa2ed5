#include "bindings/onnxruntime/Attributes.h"

#include <array>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <variant>

namespace sparse_attn::ort {
namespace {

constexpr int64_t maxInt32 = std::numeric_limits<int32_t>::max();

using Attribute = std::variant<std::monostate, int64_t, float, std::string>;

/// onnxruntime does not check the types of a custom operator's attributes.
Attribute readAny(const OrtKernelInfo *info, const char *name) {
  if (int64_t value = 0; succeeds(api().KernelInfoGetAttribute_int64(info, name, &value)))
    return value;
  if (float value = 0; succeeds(api().KernelInfoGetAttribute_float(info, name, &value)))
    return value;
  size_t size = 0;
  if (!succeeds(api().KernelInfoGetAttribute_string(info, name, nullptr, &size)))
    return {};
  std::string text(size, '\0');
  check(api().KernelInfoGetAttribute_string(info, name, text.data(), &size));
  text.pop_back();
  return text;
}

template <typename T>
std::optional<T> read(const OrtKernelInfo *info, const char *name) {
  constexpr std::array types{"", "an int", "a float", "a string"};
  const Attribute found = readAny(info, name);
  if (std::holds_alternative<std::monostate>(found))
    return std::nullopt;
  if (!std::holds_alternative<T>(found))
    refuse("{} must be {}, but is {}", name, types[Attribute(T()).index()], types[found.index()]);
  return std::get<T>(found);
}

bool readFlag(const OrtKernelInfo *info, const char *name) {
  const int64_t value = read<int64_t>(info, name).value_or(0);
  if (value != 0 && value != 1)
    refuse("{} must be 0 or 1, but is {}", name, value);
  return value == 1;
}

/// Whether the attribute is `other` rather than `usual`, its default.
bool readChoice(const OrtKernelInfo *info, const char *name, const char *usual, const char *other) {
  const std::string value = read<std::string>(info, name).value_or(usual);
  if (value != usual && value != other)
    refuse("{} must be {} or {}, but is {:?}", name, usual, other, value);
  return value == other;
}

bool readStrict(const OrtKernelInfo *info) {
  constexpr const char *key = "sparse_attn.strict_validation";
  constexpr const char *variable = "ORT_DYNAMIC_SPARSE_ATTENTION_STRICT_VALIDATION";
  OrtKeyValuePairs *entries = nullptr;
  check(api().KernelInfo_GetConfigEntries(info, &entries));
  const std::shared_ptr<OrtKeyValuePairs> owner(entries, api().ReleaseKeyValuePairs);
  const char *configured = api().GetKeyValue(entries, key);
  const char *given = configured ? configured : std::getenv(variable);
  const std::string_view value = given ? given : "";
  if (!value.empty() && value != "0" && value != "1")
    refuse("{} must be 0 or 1, but is {:?}", configured ? key : variable, value);
  return value == "1";
}

} // namespace

Heads Heads::checked(std::optional<int64_t> queries, std::optional<int64_t> keys) {
  for (const auto &[name, count] : {std::pair("num_heads", queries), {"kv_num_heads", keys}}) {
    if (!count)
      refuse("the attribute {} is required", name);
    if (*count < 1 || *count > maxInt32)
      refuse("{} must be from 1 to {}, but is {}", name, maxInt32, *count);
  }
  if (*queries % *keys != 0)
    refuse("kv_num_heads ({}) must divide num_heads ({})", *keys, *queries);
  return {*queries, *keys};
}

int64_t Heads::sizeFrom(int64_t width, bool packed) const {
  const int64_t count = packed ? queries + 2 * keys : queries;
  if (width <= 0 || width % count != 0)
    refuse("the width of {}query must be a positive multiple of {} = {}, but is {}",
           packed ? "a packed " : "", packed ? "num_heads + 2 * kv_num_heads" : "num_heads", count,
           width);
  return width / count;
}

Attributes::Attributes(const OrtKernelInfo *info)
    : heads(Heads::checked(read<int64_t>(info, "num_heads"), read<int64_t>(info, "kv_num_heads"))),
      scale(read<float>(info, "scale")),
      local(readChoice(info, "attention_mode", "selected_only", "local_plus_selected")),
      window(read<int64_t>(info, "local_window_size").value_or(-1)),
      rotary(readFlag(info, "do_rotary")), interleaved(readFlag(info, "rotary_interleaved")),
      rotaryOffset(read<int64_t>(info, "rotary_offset").value_or(0)),
      epsilon(read<float>(info, "qk_norm_epsilon").value_or(1e-6F)),
      smoothSoftmax(readFlag(info, "smooth_softmax")),
      auxiliaryShared(readFlag(info, "auxiliary_kv_shared")), strict(readStrict(info)) {
  if (const int64_t causal = read<int64_t>(info, "is_causal").value_or(1); causal != 1)
    refuse("is_causal must be 1, but is {}", causal);
  if (readFlag(info, "output_bf16"))
    refuse("sparse-attn does not implement output_bf16");
  if (local != readChoice(info, "selected_kv_source", "main", "auxiliary"))
    refuse("attention_mode selected_only needs selected_kv_source main, and local_plus_selected "
           "needs auxiliary");
  if ((window < 1 && (local || window != -1)) || window > maxInt32)
    refuse("local_window_size must be from 1 to {}{}, but is {}", maxInt32,
           local ? " in local_plus_selected" : ", or -1", window);
  if (scale && (!std::isfinite(*scale) || *scale < 0))
    refuse("scale must be finite and not negative, but is {}", *scale);
  if (!std::isfinite(epsilon) || epsilon <= 0)
    refuse("qk_norm_epsilon must be finite and positive, but is {}", epsilon);
  if (rotaryOffset < 0 || rotaryOffset > maxInt32)
    refuse("rotary_offset must be from 0 to {}, but is {}", maxInt32, rotaryOffset);
}

} // namespace sparse_attn::ort

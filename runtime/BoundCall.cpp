#include "runtime/BoundCall.h"

#include "runtime/Messages.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace sparse_attn {
namespace {

static_assert(SPARSE_ATTN_MAX_RANK == TensorView::maxRank);

constexpr std::array<std::pair<sparse_attn_dtype, ElementType>, 9> dtypes{
    {{SPARSE_ATTN_BF16, ElementType::BF16},
     {SPARSE_ATTN_F16, ElementType::F16},
     {SPARSE_ATTN_F32, ElementType::F32},
     {SPARSE_ATTN_I32, ElementType::I32},
     {SPARSE_ATTN_BOOL, ElementType::Bool},
     {SPARSE_ATTN_E4M3, ElementType::E4M3},
     {SPARSE_ATTN_I8, ElementType::I8},
     {SPARSE_ATTN_U8, ElementType::U8},
     {SPARSE_ATTN_I64, ElementType::I64}}};

TensorView toView(const sparse_attn_tensor &tensor, std::string_view role) {
  const auto *type =
      std::ranges::find_if(dtypes, [&](const auto &pair) { return pair.first == tensor.dtype; });
  if (type == dtypes.end())
    refuse("{} '{}' must have a dtype from 1 to 9, but has dtype {}", role, tensor.name,
           tensor.dtype);
  if (tensor.rank < 0 || tensor.rank > TensorView::maxRank)
    refuse("{} '{}' must have a rank from 0 to {}, but has rank {}", role, tensor.name,
           TensorView::maxRank, tensor.rank);
  if (tensor.device_type != SPARSE_ATTN_CPU && tensor.device_type != SPARSE_ATTN_CUDA)
    refuse("{} '{}' must be on SPARSE_ATTN_CPU or SPARSE_ATTN_CUDA, but has device_type {}", role,
           tensor.name, tensor.device_type);
  TensorView view;
  view.data = tensor.data;
  view.type = type->second;
  view.rank = tensor.rank;
  std::copy_n(tensor.sizes, tensor.rank, view.sizes.begin());
  std::copy_n(tensor.strides, tensor.rank, view.strides.begin());
  return view;
}

bool onSameDevice(const sparse_attn_tensor &a, const sparse_attn_tensor &b) {
  return a.device_type == b.device_type &&
         (a.device_type == SPARSE_ATTN_CPU || a.device_index == b.device_index);
}

std::string deviceName(const sparse_attn_tensor &tensor) {
  return tensor.device_type == SPARSE_ATTN_CPU ? "cpu" : message("cuda:{}", tensor.device_index);
}

bool isNamed(const char *name, const std::string &expected) {
  return name && std::strcmp(name, expected.c_str()) == 0;
}

size_t positionOf(const std::vector<Signature::Tensor> &tensors, const std::string &name) {
  return std::ranges::find(tensors, name, &Signature::Tensor::name) - tensors.begin();
}

} // namespace

sparse_attn_dtype toDtype(ElementType type) {
  return std::ranges::find_if(dtypes, [&](const auto &pair) { return pair.second == type; })->first;
}

BoundCall::BoundCall(const Signature &signature, const sparse_attn_call &call)
    : inputCount(call.num_inputs) {
  const std::vector<NamedTensor> inputs = addTensors({call.inputs, call.num_inputs}, "input");
  const std::vector<NamedTensor> outputs = addTensors({call.outputs, call.num_outputs}, "output");
  boundProblem =
      bindInputs(signature, inputs, addParameters({call.parameters, call.num_parameters}));
  if (!outputs.empty())
    bindOutputs(signature, outputs, boundProblem);
  if (call.deterministic != 0 && call.deterministic != 1)
    refuse("the call's 'deterministic' must be 0 or 1, but is {}", call.deterministic);
  boundProblem.deterministic = call.deterministic == 1;
  if (tensors.empty())
    refuse("the call has no tensor, so it has no device");
  for (size_t i = 0; i < tensors.size(); ++i)
    tensors[i].position = i < inputCount
                              ? positionOf(signature.inputs, tensors[i].name)
                              : inputCount + positionOf(signature.outputs, tensors[i].name);
}

std::vector<NamedTensor> BoundCall::addTensors(std::span<const sparse_attn_tensor> given,
                                               std::string_view role) {
  std::vector<NamedTensor> named;
  for (const sparse_attn_tensor &tensor : given) {
    if (!tensor.name)
      refuse("{} {} must have a name, but has NULL", role, named.size());
    named.push_back({tensor.name, toView(tensor, role)});
    tensors.push_back({tensor.name, tensor, 0});
    if (const Tensor &first = tensors.front(); !onSameDevice(tensor, first.tensor))
      refuse("{} '{}' must be on {}, as '{}' is, but is on {}", role, tensor.name,
             deviceName(first.tensor), first.name, deviceName(tensor));
  }
  return named;
}

Bindings BoundCall::addParameters(std::span<const sparse_attn_parameter> given) {
  Bindings values;
  for (const sparse_attn_parameter &parameter : given) {
    if (!parameter.name)
      refuse("parameter {} must have a name, but has NULL", parameters.size());
    if (!values.try_emplace(parameter.name, parameter.value).second)
      refuse("parameter '{}' is given twice", parameter.name);
    parameters.emplace_back(parameter.name, parameter.value);
  }
  return values;
}

bool BoundCall::Tensor::matches(const sparse_attn_tensor &other) const {
  // The low bits of an address decide its alignment class.
  auto lowBits = [](const void *data) { return reinterpret_cast<uintptr_t>(data) % 16; };
  return other.rank == tensor.rank && other.dtype == tensor.dtype && onSameDevice(other, tensor) &&
         lowBits(other.data) == lowBits(tensor.data) &&
         std::equal(other.sizes, other.sizes + other.rank, tensor.sizes) &&
         std::equal(other.strides, other.strides + other.rank, tensor.strides) &&
         isNamed(other.name, name);
}

bool BoundCall::matches(const sparse_attn_call &call) const {
  if (call.num_inputs != inputCount || call.num_outputs != tensors.size() - inputCount ||
      call.num_parameters != parameters.size() ||
      call.deterministic != int64_t{boundProblem.deterministic})
    return false;
  for (size_t i = 0; i < tensors.size(); ++i)
    if (!tensors[i].matches(i < inputCount ? call.inputs[i] : call.outputs[i - inputCount]))
      return false;
  for (size_t i = 0; i < parameters.size(); ++i)
    if (!isNamed(call.parameters[i].name, parameters[i].first) ||
        std::bit_cast<uint64_t>(call.parameters[i].value) !=
            std::bit_cast<uint64_t>(parameters[i].second))
      return false;
  return true;
}

void BoundCall::placeTensors(const sparse_attn_call &call, std::vector<TensorView> &views) const {
  views.assign(boundProblem.inputs.begin(), boundProblem.inputs.end());
  views.insert(views.end(), boundProblem.outputs.begin(), boundProblem.outputs.end());
  for (size_t i = 0; i < tensors.size(); ++i)
    views[tensors[i].position].data =
        (i < inputCount ? call.inputs[i] : call.outputs[i - inputCount]).data;
}

} // namespace sparse_attn

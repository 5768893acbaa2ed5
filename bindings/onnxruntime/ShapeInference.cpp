#include "bindings/onnxruntime/ShapeInference.h"

#include "bindings/onnxruntime/Inputs.h"

#include <atomic>

namespace sparse_attn::ort {
namespace {

constexpr int64_t unknown = -1;

/// A size is a number, a name, or neither. No sizes at all stand for an unknown shape.
struct SymbolicShape {
  Shape sizes;
  std::vector<const char *> names;
};

/// Nothing if the node leaves the input out.
std::optional<SymbolicShape> inputShape(const OrtShapeInferContext *context, Slot slot) {
  size_t count = 0;
  check(api().ShapeInferContext_GetInputCount(context, &count));
  OrtTensorTypeAndShapeInfo *info = nullptr;
  if (slot >= count || !succeeds(api().ShapeInferContext_GetInputTypeShape(context, slot, &info)))
    return std::nullopt;
  ONNXTensorElementDataType type{};
  check(api().GetTensorElementType(info, &type));
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED)
    return std::nullopt;
  SymbolicShape shape{shapeOf(info), {}};
  shape.names.resize(shape.sizes.size(), "");
  check(api().GetSymbolicDimensions(info, shape.names.data(), shape.names.size()));
  return shape;
}

std::optional<int64_t> integerAttribute(const OrtShapeInferContext *context, const char *name) {
  const OrtOpAttr *attribute = nullptr;
  if (!succeeds(api().ShapeInferContext_GetAttribute(context, name, &attribute)))
    return std::nullopt;
  int64_t value = 0;
  size_t bytes = 0;
  if (!succeeds(api().ReadOpAttr(attribute, ORT_OP_ATTR_INT, &value, sizeof value, &bytes)))
    refuse("{} must be an int", name);
  return value;
}

/// The context cannot say how many outputs the node has, so one that it lacks is no error.
void setOutputShape(const OrtShapeInferContext *context, Output index, SymbolicShape shape) {
  OrtTensorTypeAndShapeInfo *info = nullptr;
  check(api().CreateTensorTypeAndShapeInfo(&info));
  const std::shared_ptr<OrtTensorTypeAndShapeInfo> owner(info, api().ReleaseTensorTypeAndShapeInfo);
  ONNXTensorElementDataType type{};
  OrtTensorTypeAndShapeInfo *query = nullptr;
  check(api().ShapeInferContext_GetInputTypeShape(context, Query, &query));
  check(api().GetTensorElementType(query, &type));
  check(api().SetTensorElementType(info, type));
  // onnxruntime would take a size with no name for the number -1.
  static std::atomic<uint64_t> unnamed = 0;
  std::vector<std::string> newNames(shape.sizes.size());
  for (size_t axis = 0; axis < shape.sizes.size(); ++axis) {
    if (shape.sizes[axis] < 0 && *shape.names[axis] == '\0') {
      newNames[axis] = fmt::format("sparse_attn_unknown_{}", unnamed++);
      shape.names[axis] = newNames[axis].c_str();
    }
  }
  check(api().SetDimensions(info, shape.sizes.data(), shape.sizes.size()));
  check(api().SetSymbolicDimensions(info, shape.names.data(), shape.names.size()));
  succeeds(api().ShapeInferContext_SetOutputTypeShape(context, index, info));
}

int64_t headSizeOf(const Shape &query, const Heads &heads, bool packed) {
  if (!query.empty() && query.size() != 3)
    refuse("query must have rank 3, but has rank {}", query.size());
  return query.empty() || query[2] < 0 ? unknown : heads.sizeFrom(query[2], packed);
}

} // namespace

void inferShapes(OrtShapeInferContext *context) {
  const Heads heads = Heads::checked(integerAttribute(context, "num_heads"),
                                     integerAttribute(context, "kv_num_heads"));
  const SymbolicShape query = inputShape(context, Query).value_or(SymbolicShape());
  const bool packed = !inputShape(context, NewValue);
  const int64_t headSize = headSizeOf(query.sizes, heads, packed);
  if (!query.sizes.empty()) {
    SymbolicShape output = query;
    if (packed) {
      output.sizes[2] = headSize == unknown ? unknown : heads.queries * headSize;
      output.names[2] = "";
    }
    setOutputShape(context, Attended, output);
  }

  // Earlier releases write out of bounds when given a shape for an output that the node lacks.
  if (!isAtLeast(28))
    return;
  for (const auto &[slot, index] :
       {std::pair(PastKey, PresentKey), std::pair(PastValue, PresentValue)}) {
    const std::optional<SymbolicShape> past = inputShape(context, slot);
    if (past && !past->sizes.empty())
      setOutputShape(context, index, *past);
    else if (headSize != unknown)
      // Without a past, the cache holds the new tokens alone.
      setOutputShape(context, index,
                     {{query.sizes[0], heads.keys, past ? unknown : query.sizes[1], headSize},
                      {query.names[0], "", past ? "" : query.names[1], ""}});
  }
}

void checkDeclaredQuery(const OrtKernelInfo *info, const Heads &heads) {
  size_t count = 0, nameBytes = 1;
  check(api().KernelInfo_GetInputCount(info, &count));
  if (count > NewValue)
    check(api().KernelInfo_GetInputName(info, NewValue, nullptr, &nameBytes));
  OrtTypeInfo *type = nullptr;
  check(api().KernelInfo_GetInputTypeInfo(info, Query, &type));
  const std::shared_ptr<OrtTypeInfo> owner(type, api().ReleaseTypeInfo);
  const OrtTensorTypeAndShapeInfo *tensor = nullptr;
  check(api().CastTypeInfoToTensorInfo(type, &tensor));
  headSizeOf(shapeOf(tensor), heads, /*packed=*/nameBytes <= 1);
}

} // namespace sparse_attn::ort

#pragma once

#include "bindings/onnxruntime/Attributes.h"

#include <array>

namespace sparse_attn::ort {

/// The operator's inputs, in order.
enum Slot : size_t {
  Query,
  NewKey,
  NewValue,
  PastKey,
  PastValue,
  AuxiliaryKey,
  AuxiliaryValue,
  SelectedIndices,
  SelectedCounts,
  SeqlensK,
  TotalSequenceLength,
  CosCache,
  SinCache,
  PositionIds,
  QueryNormWeight,
  KeyNormWeight,
  HeadSink,
  CommittedLength,
  KeyScale,
  ValueScale,
  SlotCount
};

enum Output : size_t { Attended, PresentKey, PresentValue, ValidationStatus, OutputCount };

struct SlotInfo {
  const char *name;
  /// Undefined for the node's float type.
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  bool required = false;
};

const SlotInfo &infoOf(size_t slot);

/// The inputs of one call, which meet every rule that the host can check.
class Inputs {
public:
  Inputs(const OrtKernelContext *context, const Attributes &attributes);

  const std::optional<Value> &operator[](Slot slot) const { return values[slot]; }
  bool packed() const { return !values[NewKey]; }

  int64_t batch = 0;
  int64_t tokens = 0;
  int64_t headSize = 0;
  int64_t capacity = 0;
  int64_t auxiliaryLength = 0;
  int64_t listWidth = 0;
  int64_t totalLength = 0;

private:
  void checkPresence(const Attributes &attributes) const;
  void checkRotary(const Attributes &attributes) const;
  void readTotalLength();
  /// Gives the size of the axis that `shape` leaves negative. `names` spells the shape for errors.
  int64_t expect(Slot slot, const Shape &shape, std::string_view names) const;

  std::array<std::optional<Value>, SlotCount> values;
};

} // namespace sparse_attn::ort

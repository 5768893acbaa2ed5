#pragma once

#include "bindings/onnxruntime/Ort.h"

namespace sparse_attn::ort {

struct Heads {
  int64_t queries = 0;
  int64_t keys = 0;

  /// Refuses counts that are out of range or do not divide.
  static Heads checked(std::optional<int64_t> queries, std::optional<int64_t> keys);
  /// Refuses a width of `query` that does not hold whole heads.
  int64_t sizeFrom(int64_t width, bool packed) const;
};

/// A node's attributes with their defaults, checked as far as that needs no tensor.
struct Attributes {
  explicit Attributes(const OrtKernelInfo *info);

  Heads heads;
  std::optional<float> scale;
  /// The mode is local_plus_selected, and so the indices name auxiliary rows.
  bool local = false;
  int64_t window = -1;
  bool rotary = false;
  bool interleaved = false;
  int64_t rotaryOffset = 0;
  float epsilon = 0;
  bool smoothSoftmax = false;
  bool auxiliaryShared = false;
  /// No attribute, but an option of the session.
  bool strict = false;
};

} // namespace sparse_attn::ort

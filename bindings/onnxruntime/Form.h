#pragma once

#include "sparse_attn/sparse_attn.hpp"

#include <compare>

namespace sparse_attn::ort {

/// Which steps a node has. The built-in programs dynamic_sparse_attention and
/// dynamic_sparse_attention_local are two of these forms, and name their inputs in the same way.
struct Form {
  bool local = false;
  bool auxiliaryValues = false;
  bool norm = false;
  bool rotary = false;
  bool interleaved = false;
  bool positionIds = false;
  bool sinks = false;

  auto operator<=>(const Form &) const = default;
};

/// Shared by all nodes of the form, for as long as the process lasts.
const Program &programOf(const Form &form);

} // namespace sparse_attn::ort

#pragma once

#include "runtime/Binding.h"
#include "sparse_attn/sparse_attn.h"

namespace sparse_attn {

sparse_attn_dtype toDtype(ElementType type);

/// A call of the C API, checked against a signature. It stands for every call that differs only in
/// its addresses, stream and workspace, so that those are checked by a comparison alone.
class BoundCall {
public:
  /// With no outputs in `call`, the problem's are contiguous.
  BoundCall(const Signature &signature, const sparse_attn_call &call);

  bool matches(const sparse_attn_call &call) const;

  const Problem &problem() const { return boundProblem; }
  sparse_attn_device_type deviceType() const { return tensors.front().tensor.device_type; }
  int deviceIndex() const { return tensors.front().tensor.device_index; }

  /// The problem's inputs and then its outputs, at the addresses of a call that matches.
  void placeTensors(const sparse_attn_call &call, std::vector<TensorView> &views) const;

private:
  struct Tensor {
    std::string name;
    /// Its name dangles.
    sparse_attn_tensor tensor;
    /// Among the signature's inputs and then its outputs.
    size_t position;

    bool matches(const sparse_attn_tensor &other) const;
  };

  std::vector<NamedTensor> addTensors(std::span<const sparse_attn_tensor> given,
                                      std::string_view role);
  Bindings addParameters(std::span<const sparse_attn_parameter> given);

  /// In the caller's order: inputs, then outputs.
  std::vector<Tensor> tensors;
  size_t inputCount;
  std::vector<std::pair<std::string, double>> parameters;
  Problem boundProblem;
};

} // namespace sparse_attn

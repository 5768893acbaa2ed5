#pragma once

#include "Program.h"

#include <tuple>

namespace sparse_attn::python {

/// One call, put together in steps, since outputs and workspace are allocated in between. Lists
/// follow the program's order, with None for a parameter that was not given. The Python side keeps
/// the arrays alive.
class Call {
public:
  Call(const Program &program, const nb::list &givenInputs, const nb::list &givenParameters,
       bool deterministic)
      : program(program.get()), info(&program.info()) {
    parts.deterministic = deterministic;
    requireLength(givenInputs, info->num_inputs, "inputs");
    requireLength(givenParameters, info->num_parameters, "parameters");
    parts.inputs.reserve(info->num_inputs);
    for (size_t i = 0; i < info->num_inputs; ++i)
      parts.inputs.push_back(
          borrow(givenInputs[i], *info->inputs[i], info->inputs[i]->is_written != 0, held));
    for (size_t i = 0; i < info->num_parameters; ++i)
      if (nb::object value = givenParameters[i]; !value.is_none())
        addParameter(info->parameters[i]->name, value);
  }

  std::optional<int> cudaDevice() const {
    if (parts.inputs.empty() || parts.inputs.front().device_type != SPARSE_ATTN_CUDA)
      return std::nullopt;
    return parts.inputs.front().device_index;
  }

  std::vector<sparse_attn_tensor> inferOutputs() const {
    std::vector<sparse_attn_tensor> inferred(info->num_outputs);
    sparse_attn_call call = toPlain(parts);
    check(sparse_attn_infer_outputs(program, &call, inferred.data(), inferred.size()));
    return inferred;
  }

  /// The shape, strides and type name of each output.
  nb::list outputForms() const {
    nb::list forms;
    for (const sparse_attn_tensor &output : inferOutputs())
      forms.append(nb::make_tuple(shapeOf(output.sizes, output.rank), packedStrides(output),
                                  nameOf(output.dtype)));
    return forms;
  }

  void setOutputs(const nb::list &given) {
    requireLength(given, info->num_outputs, "outputs");
    parts.outputs.clear();
    parts.outputs.reserve(info->num_outputs);
    for (size_t i = 0; i < info->num_outputs; ++i)
      parts.outputs.push_back(borrow(given[i], *info->outputs[i], /*writable=*/true, held));
  }

  size_t workspaceSize() const {
    sparse_attn_call call = toPlain(parts);
    size_t bytes = 0;
    nb::gil_scoped_release unlocked;
    check(sparse_attn_workspace_size(program, &call, &bytes));
    return bytes;
  }

  nb::object remarks() const {
    sparse_attn_call call = toPlain(parts);
    const char *text = nullptr;
    {
      nb::gil_scoped_release unlocked;
      check(sparse_attn_remarks(program, &call, &text));
    }
    return decode(text);
  }

  void prepare(const std::vector<std::tuple<std::string, int64_t, int64_t>> &given) const {
    std::vector<sparse_attn_range> ranges;
    ranges.reserve(given.size());
    for (const auto &[name, least, most] : given)
      ranges.push_back({name.c_str(), least, most});
    sparse_attn_call call = toPlain(parts);
    nb::gil_scoped_release unlocked;
    check(sparse_attn_prepare_ranges(program, &call, ranges.data(), ranges.size()));
  }

  void run(uintptr_t stream, uintptr_t workspace, size_t workspaceBytes) const {
    sparse_attn_call call = toPlain(parts);
    call.stream = std::bit_cast<void *>(stream);
    call.workspace = std::bit_cast<void *>(workspace);
    call.workspace_bytes = workspaceBytes;
    nb::gil_scoped_release unlocked;
    check(sparse_attn_run(program, &call));
  }

  /// The times with the default schedules and with the tuned ones.
  std::pair<double, double> tune(const nb::callable &progress) const {
    struct Listener {
      const nb::callable &progress;
      std::exception_ptr failure;
    } listener{progress, nullptr};
    const sparse_attn_progress forward = [](void *context, const char *line) -> int32_t {
      auto &to = *static_cast<Listener *>(context);
      const nb::gil_scoped_acquire locked;
      try {
        to.progress(decode(line));
      } catch (...) {
        to.failure = std::current_exception();
      }
      return to.failure ? 1 : 0;
    };
    sparse_attn_call call = toPlain(parts);
    std::pair<double, double> times;
    sparse_attn_status status = SPARSE_ATTN_OK;
    {
      nb::gil_scoped_release unlocked;
      status = sparse_attn_tune(program, &call, forward, &listener, &times.first, &times.second);
    }
    if (listener.failure)
      std::rethrow_exception(listener.failure);
    check(status);
    return times;
  }

private:
  static void requireLength(const nb::list &given, size_t length, const char *name) {
    if (given.size() != length)
      refuse(name, "must have length " + std::to_string(length) + ", got " +
                       std::to_string(given.size()));
  }

  void addParameter(const char *name, nb::handle value) {
    double number = 0;
    if (!nb::try_cast(value, number))
      refuse(name, std::string("must be a number in the range of a float, got ") +
                       nb::inst_name(value).c_str());
    parts.parameters.push_back({name, number});
  }

  const sparse_attn_program *program;
  const sparse_attn_program_info *info;
  sparse_attn::Call parts;
  std::vector<Array> held;
};

} // namespace sparse_attn::python

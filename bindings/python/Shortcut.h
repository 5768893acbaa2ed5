#pragma once

#include "Call.h"

namespace sparse_attn::python {

/// Makes the usual call on PyTorch's tensors in one step, since doing so in Python takes longer
/// than the launch. For any other call it does nothing and gives None, and Python takes over.
class Shortcut {
public:
  /// `_torch/shortcut.py` describes the arguments.
  Shortcut(nb::tuple types, const nb::dict &dtypeOfName, nb::callable setting,
           nb::callable isNegated, nb::callable markChanged)
      : types(std::move(types)), setting(std::move(setting)), isNegated(std::move(isNegated)),
        markChanged(std::move(markChanged)) {
    for (const KnownType &known : knownTypes)
      dtypes.at(known.dtype) = dtypeOfName[known.name];
  }

  /// With the arguments of `Program.__call__`, and the names of the inputs and the parameters.
  nb::object call(const Program &program, const nb::tuple &inputNames,
                  const nb::tuple &parameterNames, const nb::tuple &positional,
                  const nb::dict &keywords) const {
    size_t unused = keywords.size();
    auto take = [&](nb::handle name) -> nb::handle {
      PyObject *value = unused == 0 ? nullptr : PyDict_GetItem(keywords.ptr(), name.ptr());
      unused -= value ? 1 : 0;
      return value ? value : Py_None;
    };
    if (positional.size() > inputNames.size())
      return nb::none();
    nb::list inputs(positional);
    for (size_t i = positional.size(); i < inputNames.size(); ++i)
      inputs.append(take(inputNames[i]));
    nb::list parameters;
    for (const nb::handle name : parameterNames)
      parameters.append(take(name));
    const nb::handle deterministic = isTaken(program.info()) ? Py_None : take(deterministicName);
    return unused == 0 ? run(program, inputs, parameters, deterministic) : nb::none();
  }

  /// With lists as `Call` takes them.
  nb::object run(const Program &program, const nb::list &inputs, const nb::list &parameters,
                 nb::handle deterministic) const {
    if (inputs.empty() || !arePlain(inputs) || !areNumbers(parameters) ||
        !(deterministic.is_none() || PyBool_Check(deterministic.ptr())))
      return nb::none();
    const nb::object found = setting(inputs[0]);
    if (found.is_none())
      return nb::none();
    const auto [empty, stream, records, byDefault] =
        nb::cast<std::tuple<nb::handle, uintptr_t, bool, bool>>(found);
    for (const nb::handle input : inputs)
      if (isTrue(isNegated(input)) || (records && isTrue(nb::getattr(input, requiresGradName))))
        return nb::none();

    Call call(program, inputs, parameters,
              deterministic.is_none() ? byDefault : isTrue(deterministic));
    nb::list outputs;
    for (const sparse_attn_tensor &output : call.inferOutputs())
      outputs.append(allocate(empty, output));
    call.setOutputs(outputs);
    markWritten(program.info(), inputs);
    launch(call, empty, stream);
    return outputs;
  }

private:
  static bool isTrue(nb::handle value) { return value.ptr() == Py_True; }

  /// Whether "deterministic" names an argument of the program's own.
  static bool isTaken(const sparse_attn_program_info &info) {
    auto has = [](const auto *const *all, size_t count) {
      return std::any_of(all, all + count, [](const auto *one) {
        return std::string_view(one->name) == "deterministic";
      });
    };
    return has(info.inputs, info.num_inputs) || has(info.outputs, info.num_outputs) ||
           has(info.parameters, info.num_parameters);
  }

  bool arePlain(const nb::list &inputs) const {
    for (const nb::handle input : inputs)
      if (std::none_of(types.begin(), types.end(),
                       [&](nb::handle type) { return type.is(input.type()); }))
        return false;
    return true;
  }

  static bool areNumbers(const nb::list &parameters) {
    for (const nb::handle value : parameters)
      if (!value.is_none() && !PyLong_Check(value.ptr()) && !PyFloat_Check(value.ptr()))
        return false;
    return true;
  }

  nb::object allocate(nb::handle empty, const sparse_attn_tensor &form) const {
    return empty(shapeOf(form.sizes, form.rank), packedStrides(form), dtypes.at(form.dtype));
  }

  void markWritten(const sparse_attn_program_info &info, const nb::list &inputs) const {
    nb::list written;
    for (size_t i = 0; i < info.num_inputs; ++i)
      if (info.inputs[i]->is_written != 0)
        written.append(inputs[i]);
    if (!written.empty())
      markChanged(written);
  }

  void launch(const Call &call, nb::handle empty, uintptr_t stream) const {
    const size_t bytes = call.workspaceSize();
    if (bytes == 0)
      return call.run(stream, 0, 0);
    // The allocator hands this block out again only to later work on the same stream.
    const nb::object workspace =
        empty(nb::make_tuple(bytes), nb::make_tuple(1), dtypes.at(SPARSE_ATTN_U8));
    call.run(stream, nb::cast<uintptr_t>(workspace.attr(dataPointerName)()), bytes);
  }

  static nb::object intern(const char *name) { return nb::steal(PyUnicode_InternFromString(name)); }

  nb::tuple types;
  /// By sparse_attn_dtype.
  std::array<nb::object, knownTypes.size() + 1> dtypes;
  nb::callable setting;
  nb::callable isNegated;
  nb::callable markChanged;
  nb::object deterministicName = intern("deterministic");
  nb::object requiresGradName = intern("requires_grad");
  nb::object dataPointerName = intern("data_ptr");
};

} // namespace sparse_attn::python

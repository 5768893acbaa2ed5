// sparse_attn._core: the C API, with tensors read through DLPack. Allocation and streams belong to
// a framework, so they are left to the Python side.

#include "Shortcut.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

using namespace sparse_attn::python;

namespace {

void translate(const std::exception_ptr &exception, void * /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Failure &failure) {
    nb::object make = nb::module_::import_("sparse_attn._error").attr("from_status");
    nb::object error = make(decode(failure.what()), failure.status);
    PyErr_SetObject(error.type().ptr(), error.ptr());
  }
}

Program fromText(const nb::bytes &text) {
  std::string_view view(text.c_str(), text.size());
  return Program::load([&](sparse_attn_program **program) {
    return sparse_attn_program_from_text(view.data(), view.size(), nullptr, program);
  });
}

template <auto open>
Program fromString(const nb::bytes &bytes) {
  const std::string text = withoutNul(bytes);
  return Program::load([&](sparse_attn_program **program) { return open(text.c_str(), program); });
}

void setTuningFile(const std::optional<nb::bytes> &given) {
  const std::string path = given ? withoutNul(*given) : "";
  const char *chosen = given ? path.c_str() : nullptr;
  nb::gil_scoped_release unlocked;
  check(sparse_attn_set_tuning_file(chosen));
}

nb::list builtinNames() {
  nb::list names;
  for (size_t i = 0; const char *name = sparse_attn_builtin_name(i); ++i)
    names.append(name);
  return names;
}

nb::dict counters() {
  nb::dict counts;
  counts["plans_compiled"] = sparse_attn_get_counter(SPARSE_ATTN_PLANS_COMPILED);
  counts["plans_read"] = sparse_attn_get_counter(SPARSE_ATTN_PLANS_READ);
  counts["cubins_compiled"] = sparse_attn_get_counter(SPARSE_ATTN_CUBINS_COMPILED);
  counts["cubins_read"] = sparse_attn_get_counter(SPARSE_ATTN_CUBINS_READ);
  return counts;
}

} // namespace

NB_MODULE(_core, module) {
  // Programs that a module or a cache holds until exit are no leak.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);

  module.def("version", sparse_attn_version);
  module.def("builtin_names", builtinNames);
  module.def("counters", counters);
  module.def("set_cache_only", [](bool only) { return sparse_attn_set_cache_only(only) != 0; });
  module.def("set_tuning_file", setTuningFile, nb::arg().none());
  module.def("from_text", fromText);
  module.def("from_file", fromString<sparse_attn_program_from_file>);
  module.def("from_builtin", fromString<sparse_attn_program_from_builtin>);

  module.def("register_exchange", Exchange::add);
  module.def("describe", describe);
  module.def("to_bytes", toBytes);
  module.def("item_size", [](const char *dtype) { return typeNamed(dtype).bits / 8; });
  module.def("wrap", wrap);

  nb::class_<Program>(module, "Program")
      .def("info", &Program::fields)
      .def("differentiate", &Program::differentiate)
      .def("trace_gradients", &Program::traceGradients)
      .def("with_views", &Program::withViews);

  nb::class_<Call>(module, "Call")
      .def(nb::init<const Program &, const nb::list &, const nb::list &, bool>(),
           nb::keep_alive<1, 2>())
      .def("cuda_device", &Call::cudaDevice)
      .def("infer_outputs", &Call::outputForms)
      .def("set_outputs", &Call::setOutputs)
      .def("workspace_size", &Call::workspaceSize)
      .def("remarks", &Call::remarks)
      .def("prepare", &Call::prepare)
      .def("tune", &Call::tune)
      .def("run", &Call::run);

  nb::class_<Shortcut>(module, "Shortcut")
      .def(nb::init<nb::tuple, const nb::dict &, nb::callable, nb::callable, nb::callable>())
      .def("run", &Shortcut::run, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("call", &Shortcut::call);
}

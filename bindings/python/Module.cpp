// sparse_attn._core: the C API, with tensors read through DLPack. Allocation and streams belong to
// a framework, so they are left to the Python side.

#include <sparse_attn/sparse_attn.h>

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <array>
#include <bit>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace nb = nanobind;

namespace {

struct Failure : std::runtime_error {
  Failure(sparse_attn_status status, const std::string &message)
      : std::runtime_error(message), status(status) {}
  sparse_attn_status status;
};

void check(sparse_attn_status status) {
  if (status != SPARSE_ATTN_OK)
    throw Failure(status, sparse_attn_last_error());
}

[[noreturn]] void refuse(const char *name, const std::string &problem) {
  throw Failure(SPARSE_ATTN_INVALID_ARGUMENT, "'" + std::string(name) + "' " + problem);
}

/// Messages quote the caller's files, which need not be UTF-8.
nb::object decode(std::string_view text) {
  return nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "replace");
}

void translate(const std::exception_ptr &exception, void * /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Failure &failure) {
    nb::object make = nb::module_::import_("sparse_attn._error").attr("from_status");
    nb::object error = make(decode(failure.what()), failure.status);
    PyErr_SetObject(error.type().ptr(), error.ptr());
  }
}

struct KnownType {
  nb::dlpack::dtype_code code;
  int bits;
  sparse_attn_dtype dtype;
  const char *name; ///< As NumPy and PyTorch spell it.
};

constexpr std::array<KnownType, 5> knownTypes{{
    {nb::dlpack::dtype_code::Bfloat, 16, SPARSE_ATTN_BF16, "bfloat16"},
    {nb::dlpack::dtype_code::Float, 16, SPARSE_ATTN_F16, "float16"},
    {nb::dlpack::dtype_code::Float, 32, SPARSE_ATTN_F32, "float32"},
    {nb::dlpack::dtype_code::Int, 32, SPARSE_ATTN_I32, "int32"},
    {nb::dlpack::dtype_code::Bool, 8, SPARSE_ATTN_BOOL, "bool"},
}};

const char *nameOf(sparse_attn_dtype dtype) {
  for (const KnownType &known : knownTypes)
    if (known.dtype == dtype)
      return known.name;
  return "bfloat16, float16 or float32";
}

std::string nameOf(nb::dlpack::dtype dtype) {
  constexpr std::array kinds{"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  return (dtype.code < kinds.size() ? kinds[dtype.code] : "float") + std::to_string(dtype.bits);
}

sparse_attn_dtype convert(nb::dlpack::dtype dtype, const sparse_attn_tensor_info &info) {
  for (const KnownType &known : knownTypes)
    if (static_cast<uint8_t>(known.code) == dtype.code && known.bits == dtype.bits)
      return known.dtype;
  refuse(info.name, std::string("must be ") + nameOf(info.dtype) + ", got " + nameOf(dtype));
}

/// Borrows the memory of `object`, which the Python side keeps alive.
template <typename Array>
sparse_attn_tensor describe(nb::handle object, const sparse_attn_tensor_info &info) {
  Array array;
  if (!nb::try_cast(object, array, /*convert=*/false))
    refuse(info.name, Array::ReadOnly ? "must be an array of numbers in native byte order"
                                      : "must be a writable array of numbers in native byte order");
  if (array.ndim() > SPARSE_ATTN_MAX_RANK)
    refuse(info.name,
           "must have rank " + std::to_string(info.rank) + ", got " + std::to_string(array.ndim()));

  sparse_attn_tensor tensor{};
  tensor.name = info.name;
  tensor.data = const_cast<void *>(static_cast<const void *>(array.data()));
  tensor.dtype = convert(array.dtype(), info);
  switch (array.device_type()) {
  case nb::device::cpu::value:
  case nb::device::cuda_host::value:
    tensor.device_type = SPARSE_ATTN_CPU;
    break;
  case nb::device::cuda::value:
    tensor.device_type = SPARSE_ATTN_CUDA;
    tensor.device_index = array.device_id();
    break;
  default:
    refuse(info.name, "must be on the cpu or a CUDA device, got DLPack device type " +
                          std::to_string(array.device_type()));
  }
  tensor.rank = static_cast<int32_t>(array.ndim());
  for (size_t axis = 0; axis < array.ndim(); ++axis) {
    tensor.sizes[axis] = static_cast<int64_t>(array.shape(axis));
    tensor.strides[axis] = array.stride(axis);
  }
  return tensor;
}

template <typename Info>
nb::tuple namesOf(const Info *const *infos, size_t count) {
  nb::list names;
  for (const Info *info : std::span(infos, count))
    names.append(info->name);
  return nb::tuple(names);
}

class Program {
public:
  /// `open` is a sparse_attn_program_from_* function, less its last argument.
  template <typename Open>
  static Program load(Open open) {
    sparse_attn_program *program = nullptr;
    nb::gil_scoped_release unlocked;
    check(open(&program));
    return Program(program);
  }

  const sparse_attn_program *get() const { return handle.get(); }
  const sparse_attn_program_info &info() const { return *sparse_attn_program_get_info(get()); }

private:
  explicit Program(sparse_attn_program *program) : handle(program, sparse_attn_program_destroy) {}

  std::unique_ptr<sparse_attn_program, void (*)(sparse_attn_program *)> handle;
};

/// One call, put together in steps, since outputs and workspace are allocated in between. Lists
/// follow the program's order, with None for what was not given.
class Call {
public:
  Call(const Program &program, const nb::list &givenInputs, const nb::list &givenParameters,
       bool deterministic)
      : program(program.get()), info(&program.info()), deterministic(deterministic) {
    inputs.reserve(info->num_inputs);
    for (size_t i = 0; i < info->num_inputs; ++i)
      if (nb::object input = givenInputs[i]; !input.is_none())
        inputs.push_back(describe<nb::ndarray<nb::ro>>(input, *info->inputs[i]));
    for (size_t i = 0; i < info->num_parameters; ++i)
      if (nb::object value = givenParameters[i]; !value.is_none())
        addParameter(info->parameters[i]->name, value);
  }

  /// A (shape, type name) pair for each output.
  nb::list inferOutputs() const {
    std::vector<sparse_attn_tensor> inferred(info->num_outputs);
    sparse_attn_call call = view();
    check(sparse_attn_infer_outputs(program, &call, inferred.data(), inferred.size()));
    nb::list pairs;
    for (const sparse_attn_tensor &output : inferred) {
      nb::list shape;
      for (int64_t size : std::span(output.sizes, output.rank))
        shape.append(size);
      pairs.append(nb::make_tuple(shape, nameOf(output.dtype)));
    }
    return pairs;
  }

  void setOutputs(const nb::list &given) {
    outputs.clear();
    for (size_t i = 0; i < info->num_outputs; ++i)
      outputs.push_back(describe<nb::ndarray<>>(given[i], *info->outputs[i]));
  }

  size_t workspaceSize() const {
    sparse_attn_call call = view();
    size_t bytes = 0;
    nb::gil_scoped_release unlocked;
    check(sparse_attn_workspace_size(program, &call, &bytes));
    return bytes;
  }

  nb::object remarks() const {
    sparse_attn_call call = view();
    const char *text = nullptr;
    {
      nb::gil_scoped_release unlocked;
      check(sparse_attn_remarks(program, &call, &text));
    }
    return decode(text);
  }

  void run(uintptr_t stream, uintptr_t workspace, size_t workspaceBytes) const {
    sparse_attn_call call = view();
    call.stream = std::bit_cast<void *>(stream);
    call.workspace = std::bit_cast<void *>(workspace);
    call.workspace_bytes = workspaceBytes;
    nb::gil_scoped_release unlocked;
    check(sparse_attn_run(program, &call));
  }

private:
  void addParameter(const char *name, nb::handle value) {
    double number = 0;
    if (!nb::try_cast(value, number))
      refuse(name, std::string("must be a number in the range of a float, got ") +
                       nb::inst_name(value).c_str());
    parameters.push_back({name, number});
  }

  sparse_attn_call view() const {
    sparse_attn_call call = SPARSE_ATTN_CALL_INIT;
    call.inputs = inputs.data();
    call.num_inputs = inputs.size();
    call.outputs = outputs.data();
    call.num_outputs = outputs.size();
    call.parameters = parameters.data();
    call.num_parameters = parameters.size();
    call.deterministic = deterministic ? 1 : 0;
    return call;
  }

  const sparse_attn_program *program;
  const sparse_attn_program_info *info;
  bool deterministic;
  std::vector<sparse_attn_tensor> inputs, outputs;
  std::vector<sparse_attn_parameter> parameters;
};

Program fromText(const nb::bytes &text) {
  std::string_view view(text.c_str(), text.size());
  return Program::load([&](sparse_attn_program **program) {
    return sparse_attn_program_from_text(view.data(), view.size(), nullptr, program);
  });
}

/// Loads by a name or a path, which C would cut short at a NUL.
template <auto open>
Program fromString(const nb::bytes &bytes) {
  std::string text(bytes.c_str(), bytes.size());
  if (text.find('\0') != std::string::npos)
    throw Failure(SPARSE_ATTN_INVALID_ARGUMENT, "a program's name or path cannot hold a NUL");
  return Program::load([&](sparse_attn_program **program) { return open(text.c_str(), program); });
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
  module.def("from_text", fromText);
  module.def("from_file", fromString<sparse_attn_program_from_file>);
  module.def("from_builtin", fromString<sparse_attn_program_from_builtin>);

  nb::class_<Program>(module, "Program")
      .def_prop_ro("name", [](const Program &p) { return decode(p.info().name); })
      .def_prop_ro("summary", [](const Program &p) { return decode(p.info().summary); })
      .def_prop_ro("inputs",
                   [](const Program &p) { return namesOf(p.info().inputs, p.info().num_inputs); })
      .def_prop_ro("outputs",
                   [](const Program &p) { return namesOf(p.info().outputs, p.info().num_outputs); })
      .def_prop_ro("parameters", [](const Program &p) {
        return namesOf(p.info().parameters, p.info().num_parameters);
      });

  nb::class_<Call>(module, "Call")
      .def(nb::init<const Program &, const nb::list &, const nb::list &, bool>(),
           nb::keep_alive<1, 2>())
      .def("infer_outputs", &Call::inferOutputs)
      .def("set_outputs", &Call::setOutputs)
      .def("workspace_size", &Call::workspaceSize)
      .def("remarks", &Call::remarks)
      .def("run", &Call::run);
}

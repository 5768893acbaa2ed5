// A program of the C API, and what it says of itself.
#pragma once

#include "Arrays.h"

#include <sparse_attn/sparse_attn.hpp>

#include <memory>
#include <span>

namespace sparse_attn::python {

using detail::toPlain;

inline void check(sparse_attn_status status) {
  if (status != SPARSE_ATTN_OK)
    throw Failure(status, sparse_attn_last_error());
}

/// Messages quote the caller's files, which need not be UTF-8.
inline nb::object decode(std::string_view text) {
  return nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "replace");
}

/// C would cut the text short at a NUL.
inline std::string withoutNul(const nb::bytes &bytes) {
  std::string text(bytes.c_str(), bytes.size());
  if (text.find('\0') != std::string::npos)
    throw Failure(SPARSE_ATTN_INVALID_ARGUMENT, "a name, a path or an option cannot hold a NUL");
  return text;
}

inline nb::object textOrNone(const char *text) { return text ? decode(text) : nb::none(); }

inline nb::tuple fieldsOf(const sparse_attn_tensor_info &tensor) {
  nb::list shape;
  for (const char *size : std::span(tensor.shape, tensor.rank))
    shape.append(size);
  const char *dtype = tensor.dtype == SPARSE_ATTN_ANY_FLOAT ? nullptr : nameOf(tensor.dtype);
  return nb::make_tuple(tensor.name, textOrNone(dtype), nb::tuple(shape), tensor.is_written != 0);
}

inline nb::tuple fieldsOf(const sparse_attn_symbol_info &symbol) {
  return nb::make_tuple(symbol.name, textOrNone(symbol.default_value), symbol.is_real != 0);
}

template <typename Info>
nb::list fieldsOf(const Info *const *infos, size_t count) {
  nb::list all;
  for (const Info *info : std::span(infos, count))
    all.append(fieldsOf(*info));
  return all;
}

class Program {
public:
  /// `open` is a function of the C API that makes a program, less its last argument.
  template <typename Open>
  static Program load(Open open) {
    sparse_attn_program *program = nullptr;
    nb::gil_scoped_release unlocked;
    check(open(&program));
    return Program(program);
  }

  const sparse_attn_program *get() const { return handle.get(); }
  const sparse_attn_program_info &info() const { return *sparse_attn_program_get_info(get()); }

  nb::tuple fields() const {
    const sparse_attn_program_info &all = info();
    return nb::make_tuple(
        decode(all.name), decode(all.summary), decode(all.text),
        fieldsOf(all.inputs, all.num_inputs), fieldsOf(all.outputs, all.num_outputs),
        fieldsOf(all.dimensions, all.num_dimensions), fieldsOf(all.parameters, all.num_parameters));
  }

  std::pair<Program, Program> differentiate(const std::vector<std::string> &inputs,
                                            const std::vector<std::string> &outputs) const {
    sparse_attn_program *forward = nullptr;
    sparse_attn_program *backward = nullptr;
    nb::gil_scoped_release unlocked;
    check(sparse_attn_program_differentiate(get(), toPlain(inputs).data(), inputs.size(),
                                            toPlain(outputs).data(), outputs.size(), &forward,
                                            &backward));
    return {Program(forward), Program(backward)};
  }

  std::vector<int32_t> traceGradients(const std::vector<std::string> &outputs) const {
    std::vector<int32_t> reached(info().num_inputs);
    nb::gil_scoped_release unlocked;
    check(sparse_attn_program_trace_gradients(get(), toPlain(outputs).data(), outputs.size(),
                                              reached.data(), reached.size()));
    return reached;
  }

  Program withViews(const nb::bytes &views) const {
    const std::string text = withoutNul(views);
    return load([&](sparse_attn_program **derived) {
      return sparse_attn_program_with_views(get(), text.c_str(), derived);
    });
  }

private:
  explicit Program(sparse_attn_program *program) : handle(program, sparse_attn_program_destroy) {}

  std::unique_ptr<sparse_attn_program, void (*)(sparse_attn_program *)> handle;
};

} // namespace sparse_attn::python

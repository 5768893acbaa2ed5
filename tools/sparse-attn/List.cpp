#include "runtime/Programs.h"
#include "tools/sparse-attn/Commands.h"

#include <fmt/format.h>

#include <algorithm>

namespace sparse_attn::tools {
namespace {

/// A summary comes from a file, and must not steer the terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return text;
}

void printTensors(std::string_view heading, std::span<const Signature::Tensor> tensors) {
  fmt::print("\n{}:\n", heading);
  for (const Signature::Tensor &tensor : tensors) {
    std::vector<std::string> sizes;
    sizes.reserve(tensor.shape.size());
    for (const Expr &size : tensor.shape)
      sizes.push_back(size.str());
    fmt::print("  {}: {}[{}]\n", tensor.name, tensor.type ? nameOf(*tensor.type) : "float",
               fmt::join(sizes, ", "));
  }
}

void printSymbols(std::string_view heading, std::span<const Signature::Symbol> symbols) {
  if (!symbols.empty())
    fmt::print("\n{}:\n", heading);
  for (const Signature::Symbol &symbol : symbols)
    fmt::print("  {}: {}{}{}\n", symbol.name, symbol.real ? "real" : "int",
               symbol.defaultValue ? " = " + symbol.defaultValue->str() : "",
               symbol.compiled ? " (compiled in)" : "");
}

int list(const Arguments &arguments) {
  if (!arguments.operand()) {
    for (const BuiltinProgram &program : builtinPrograms())
      fmt::print("{:<19} {}\n", program.name, loadBuiltinProgram(program.name).signature.summary);
    return exitDone;
  }
  Signature signature = loadProgram(*arguments.operand()).signature;
  fmt::print("{}{}{}\n", signature.name, signature.summary.empty() ? "" : ": ",
             printable(signature.summary));
  printTensors("inputs", signature.inputs);
  printTensors("outputs", signature.outputs);
  printSymbols("dimensions", signature.dimensions);
  printSymbols("parameters", signature.parameters);
  return exitDone;
}

} // namespace

Command listCommand() {
  return {"list",
          "[PROGRAM]",
          "Lists the built-in programs, or what one program takes and gives.",
          {},
          list};
}

} // namespace sparse_attn::tools

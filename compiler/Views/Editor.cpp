#include "compiler/Views/Editor.h"

using namespace mlir;

namespace sparse_attn::views {
namespace {

ArrayAttr extended(ArrayAttr list, Attribute item) {
  SmallVector<Attribute> items(list.getValue());
  items.push_back(item);
  return ArrayAttr::get(list.getContext(), items);
}

} // namespace

Editor::Editor(ir::ProgramOp program)
    : ImplicitLocOpBuilder(program.getLoc(), program.getContext()), program(program) {
  setInsertionPointToStart(&program.block());
}

ir::ExprAttr Editor::attribute(const std::optional<Expr> &expr) {
  return expr ? getAttr<ir::ExprAttr>(*expr) : nullptr;
}

bool Editor::declares(StringRef symbol) {
  auto isNamed = [&](ir::SymbolAttr declared) { return declared.getName() == symbol; };
  return llvm::any_of(program.getDims().getAsRange<ir::SymbolAttr>(), isNamed) ||
         llvm::any_of(program.getParams().getAsRange<ir::SymbolAttr>(), isNamed);
}

Expr Editor::addDimension(const std::string &name, const std::optional<Expr> &defaultValue) {
  program.setDimsAttr(
      extended(program.getDims(), getAttr<ir::SymbolAttr>(name, false, attribute(defaultValue))));
  return Expr::name(name);
}

Expr Editor::addParameter(const std::string &name, const Expr &defaultValue) {
  program.setParamsAttr(
      extended(program.getParams(), getAttr<ir::SymbolAttr>(name, false, attribute(defaultValue))));
  return Expr::name(name);
}

ir::InputAttr Editor::declare(StringRef name, StringRef type, ArrayRef<Expr> shape) {
  return getAttr<ir::InputAttr>(
      name, type, llvm::map_to_vector(shape, [&](const Expr &size) { return attribute(size); }));
}

Value Editor::addInput(const std::string &name, StringRef type, ArrayRef<Expr> shape) {
  program.setInputsAttr(extended(program.getInputs(), declare(name, type, shape)));
  return program.block().addArgument(getType<ir::TensorType>(), getLoc());
}

void Editor::redeclare(Value input, StringRef type, ArrayRef<Expr> shape) {
  SmallVector<Attribute> inputs(program.getInputs().getValue());
  inputs[cast<BlockArgument>(input).getArgNumber()] =
      declare(*ir::externalName(input), type, shape);
  program.setInputsAttr(getArrayAttr(inputs));
}

void Editor::eraseInput(Value input) {
  const unsigned number = cast<BlockArgument>(input).getArgNumber();
  SmallVector<Attribute> inputs(program.getInputs().getValue());
  inputs.erase(inputs.begin() + number);
  program.setInputsAttr(getArrayAttr(inputs));
  program.block().eraseArgument(number);
}

ir::ViewOp Editor::addView(Value input, const ir::Length *length) {
  auto view = ir::ViewOp::create(*this, getType<ir::TensorType>(), input, Value(), Value(),
                                 length ? attribute(Expr::name(length->name)) : nullptr, nullptr,
                                 nullptr, nullptr);
  input.replaceAllUsesExcept(view.getResult(), view);
  return view;
}

ir::ViewOp Editor::storeAlong(Value input, const ir::Length &length) {
  if (ir::RaggedOp ragged = length.ragged) {
    std::vector<Expr> shape = ir::tensorInfo(input).shape;
    shape[1] = ragged.getRows();
    redeclare(input, ir::declaredType(input), ArrayRef(shape).drop_front());
  }
  return addView(input, &length);
}

std::string textOf(ir::ProgramOp program) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  program->print(stream, OpPrintingFlags().assumeVerified().useLocalScope());
  return text + "\n";
}

} // namespace sparse_attn::views

#include "compiler/Differentiate/Declarations.h"

#include "llvm/ADT/BitVector.h"

using namespace mlir;

namespace sparse_attn::gradients {
namespace {

using Names = std::set<std::string>;

bool binds(ir::InputAttr input, StringRef dimension) {
  return llvm::any_of(input.getShape(),
                      [&](ir::ExprAttr size) { return size.getValue().asName() == dimension; });
}

class Usage {
public:
  Usage(ir::ProgramOp program, ArrayRef<ir::InputAttr> inputs, size_t always)
      : inputs(inputs), unused(inputs.size(), true) {
    program.getBody().walk([&](Operation *op) {
      for (NamedAttribute attribute : op->getAttrDictionary())
        if (auto expr = dyn_cast<ir::ExprAttr>(attribute.getValue()))
          symbols.merge(expr.getValue().names());
    });
    for (BlockArgument input : program.block().getArguments())
      if (!input.use_empty() || input.getArgNumber() + always >= inputs.size())
        use(input.getArgNumber());
    for (size_t count = 0; std::exchange(count, symbols.size()) != symbols.size();) {
      for (auto parameter : program.getParams().getAsRange<ir::SymbolAttr>())
        if (has(parameter) && parameter.getDefaultValue())
          symbols.merge(parameter.getDefaultValue().getValue().names());
      for (auto dimension : program.getDims().getAsRange<ir::SymbolAttr>())
        if (has(dimension))
          bind(dimension.getName());
    }
  }

  bool has(ir::SymbolAttr symbol) const { return symbols.contains(symbol.getName().str()); }
  bool covers(ir::ExprAttr expr) const {
    return !expr || std::ranges::includes(symbols, expr.getValue().names());
  }

  ArrayRef<ir::InputAttr> inputs;
  BitVector unused;
  Names symbols;

private:
  void use(size_t input) {
    unused.reset(input);
    for (ir::ExprAttr size : inputs[input].getShape())
      symbols.merge(size.getValue().names());
  }

  void bind(StringRef dimension) {
    for (auto [number, input] : llvm::enumerate(inputs))
      if (!unused[number] && binds(input, dimension))
        return;
    use(llvm::find_if(inputs, [&](ir::InputAttr input) { return binds(input, dimension); }) -
        inputs.begin());
  }
};

} // namespace

void declareWhatIsUsed(ir::ProgramOp program, ArrayRef<ir::InputAttr> inputs, size_t always) {
  const Usage usage(program, inputs, always);
  Builder builder(program.getContext());
  auto withDefault = [&](ir::SymbolAttr symbol, ir::ExprAttr value) {
    return ir::SymbolAttr::get(program.getContext(), symbol.getName(), symbol.getReal(), value);
  };
  SmallVector<Attribute> kept, dimensions, parameters, requirements;
  for (auto [number, input] : llvm::enumerate(inputs))
    if (!usage.unused[number])
      kept.push_back(input);
  for (auto dimension : program.getDims().getAsRange<ir::SymbolAttr>())
    if (usage.has(dimension))
      dimensions.push_back(usage.covers(dimension.getDefaultValue()) ? dimension
                                                                     : withDefault(dimension, {}));
  for (auto parameter : program.getParams().getAsRange<ir::SymbolAttr>()) {
    const ir::ExprAttr given = parameter.getDefaultValue();
    parameters.push_back(usage.has(parameter) || (given && usage.covers(given))
                             ? parameter
                             : withDefault(parameter, builder.getAttr<ir::ExprAttr>(Expr(0))));
  }
  for (ir::RequirementAttr requirement : program.requirements())
    if (usage.covers(requirement.getLeft()) && usage.covers(requirement.getRight()))
      requirements.push_back(requirement);

  program.block().eraseArguments(usage.unused);
  program.setInputsAttr(builder.getArrayAttr(kept));
  program.setDimsAttr(builder.getArrayAttr(dimensions));
  program.setParamsAttr(builder.getArrayAttr(parameters));
  program.setRequirementsAttr(requirements.empty() ? nullptr : builder.getArrayAttr(requirements));
}

} // namespace sparse_attn::gradients

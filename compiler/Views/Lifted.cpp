#include "compiler/Views/Lifted.h"

#include "support/Error.h"

using namespace mlir;

namespace sparse_attn::views {
namespace {

void checkPlain(ir::ProgramOp program, const ir::Requests &requests) {
  auto refuse = [&](Value input, const std::string &reason) {
    throw Failure(ErrorKind::Unsupported, "gradients need ragged or padded views, but '" +
                                              *ir::externalName(input) + "' " + reason);
  };
  for (ir::ViewOp view : program.getOps<ir::ViewOp>()) {
    if (view.getPages() || view.isQuantised() || view.getStride() ||
        llvm::any_of(view->getUsers(), llvm::IsaPred<ir::AppendOp>))
      refuse(view.getStored(), "is paged, quantised, pooled or appended to");
    if (!view.getStored().hasOneUse())
      refuse(view.getStored(), "has a use beside its view");
    if (const ir::Length *length = requests.find(view.getAlong().value_or(0));
        length && length->padded && ir::tensorInfo(view.getStored()).shape[1] != *view.getAlong())
      refuse(view.getStored(), "is not padded to " + length->name);
  }
  for (Value input : program.block().getArguments())
    if (requests.along(ir::tensorInfo(input).shape) &&
        llvm::none_of(input.getUsers(), llvm::IsaPred<ir::ViewOp>))
      refuse(input, "has none");
}

} // namespace

LiftedViews::LiftedViews(ir::ProgramOp program)
    : dimensions(program.getDims()), inputs(program.getInputs()) {
  Editor edit(program);
  if (const std::optional<ir::Requests> requests = ir::requestsOf(program))
    checkPlain(program, *requests);
  for (ir::ViewOp view : llvm::to_vector(program.getOps<ir::ViewOp>())) {
    edit.redeclare(view.getStored(), ir::declaredType(view), ir::tensorInfo(view).shape);
    view.replaceAllUsesWith(view.getStored());
    view.erase();
  }
  for (Operation &op : llvm::make_early_inc_range(program.block())) {
    if (!isa<ir::RaggedOp, ir::LengthsOp, ir::ReportOp>(op))
      continue;
    const Value input = op.getOperand(0);
    declarations.push_back({op.getName(), op.getAttrDictionary(), *ir::externalName(input),
                            ir::tensorInfo(input).shape});
    op.erase();
    if (input.use_empty())
      edit.eraseInput(input);
  }
}

void LiftedViews::add(ir::ProgramOp program, bool reports) const {
  Editor edit(program);
  const SmallVector<Value> own(program.block().getArguments());
  for (const Declaration &declaration : declarations) {
    const auto length = declaration.attributes.getAs<ir::ExprAttr>("dimension");
    if (length && !edit.declares(length.getValue().str())) {
      // Callers give both programs the same parameters.
      edit.addParameter(length.getValue().str(), 0);
      continue;
    }
    if (!length && !reports)
      continue;
    std::set<std::string> names;
    for (NamedAttribute attribute : declaration.attributes)
      if (auto expr = dyn_cast<ir::ExprAttr>(attribute.getValue()))
        names.merge(expr.getValue().names());
    for (auto symbol : dimensions.getAsRange<ir::SymbolAttr>())
      if (const ir::ExprAttr given = symbol.getDefaultValue();
          names.contains(symbol.getName().str()) && !edit.declares(symbol.getName()))
        edit.addDimension(symbol.getName().str(),
                          given ? std::optional(given.getValue()) : std::nullopt);

    const auto arguments = program.block().getArguments();
    const auto *known = llvm::find_if(
        arguments, [&](Value input) { return ir::externalName(input) == declaration.input; });
    const Value input = known != arguments.end()
                            ? Value(*known)
                            : edit.addInput(declaration.input, "i32", declaration.shape);
    Operation *op = edit.create(edit.getLoc(), declaration.op.getIdentifier(), input);
    op->setAttrs(declaration.attributes);
  }
  if (const std::optional<ir::Requests> requests = ir::requestsOf(program))
    for (Value input : own)
      if (const ir::Length *length = requests->along(ir::tensorInfo(input).shape))
        edit.storeAlong(input, *length);
}

void LiftedViews::putOn(ir::ProgramOp program) const { add(program, /*reports=*/false); }

void LiftedViews::restore(ir::ProgramOp program) const {
  if (declarations.empty())
    return;
  add(program, /*reports=*/true);
  Block &body = program.block();
  const SmallVector<Value> current(body.getArguments());
  for (auto input : inputs.getAsRange<ir::InputAttr>()) {
    Value old =
        *llvm::find_if(current, [&](Value x) { return ir::externalName(x) == input.getName(); });
    old.replaceAllUsesWith(body.addArgument(old.getType(), old.getLoc()));
  }
  body.eraseArguments(0, current.size());
  program.setInputsAttr(inputs);
}

} // namespace sparse_attn::views

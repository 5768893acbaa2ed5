#include "compiler/Differentiate/Flow.h"

#include "compiler/Differentiate/Rules.h"
#include "dialect/SparseAttn/Selections.h"
#include "dialect/SparseAttn/Shapes.h"
#include "support/Error.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace sparse_attn::gradients {
namespace {

[[noreturn]] void refuse(const std::string &message) {
  throw Failure(ErrorKind::InvalidArgument, message);
}

std::string nameOf(Value tensor) { return *ir::externalName(tensor); }

/// Those of `tensors` that are named.
SmallVector<Value> findNamed(ir::ProgramOp program, ValueRange tensors,
                             const std::vector<std::string> &names, const std::string &role) {
  const auto known = llvm::map_to_vector(tensors, nameOf);
  for (const std::string &name : names) {
    if (llvm::is_contained(known, name))
      continue;
    for (auto parameter : program.getParams().getAsRange<ir::SymbolAttr>())
      if (parameter.getName() == name)
        refuse("'" + name + "' has no gradient: it is a parameter, and only tensors have one");
    refuse("unknown " + role + " '" + name + "'; the " + role + "s of " +
           program.getSymName().str() + " are: " + llvm::join(known, ", "));
  }
  SmallVector<Value> found;
  for (auto [name, tensor] : llvm::zip(known, tensors)) {
    if (!llvm::is_contained(names, name))
      continue;
    if (!isReal(tensor))
      refuse("'" + name + "' has no gradient: it holds " + ir::declaredType(tensor).str());
    found.push_back(tensor);
  }
  return found;
}

/// What would need the gradient of a table of one of these rotations.
DenseSet<Value> behindRotaryTables(const DenseSet<Value> &reached) {
  SmallVector<Value> tables;
  for (Value tensor : reached)
    if (auto rope = tensor.getDefiningOp<ir::RopeOp>())
      tables.append({rope.getCos(), rope.getSin()});
  return reachedFrom(tables);
}

/// For an input that no gradient reaches.
std::string explainAbsence(ir::ProgramOp program, Value input) {
  SetVector<Operation *> readers;
  auto addReaders = [&](Value value) {
    for (Operation *user : value.getUsers())
      readers.insert(program.block().findAncestorOpInBlock(*user));
  };
  addReaders(input);
  bool selects = false, masks = false;
  for (size_t i = 0; i < readers.size(); ++i) {
    Operation *op = readers[i];
    selects |= ir::asSelection(op).has_value();
    masks |= isa<ir::MaskOp>(op);
    for (Value result : op->getResults())
      if (isReal(result))
        addReaders(result);
  }
  if (readers.contains(program.returnOp()))
    return "the outputs read it only in comparisons, in roundings to whole numbers, or as a target "
           "that is held constant";
  if (selects)
    return "it feeds only a selection, and a selection has none; train an indexer with a loss of "
           "its own";
  return masks ? "it feeds only a mask, and a mask has none" : "no output depends on it";
}

SmallVector<Value> findInputs(ir::ProgramOp program, const std::vector<std::string> &names,
                              ValueRange outputs) {
  const DenseSet<Value> reached = reachedFrom(outputs), rotary = behindRotaryTables(reached);
  if (names.empty()) {
    SmallVector<Value> all;
    for (Value input : program.block().getArguments())
      if (reached.contains(input) && !rotary.contains(input))
        all.push_back(input);
    if (all.empty())
      refuse("no input of " + program.getSymName().str() + " has a gradient");
    return all;
  }
  const DenseSet<Value> ever = reachedFrom(program.returnOp().getOutputs());
  const SmallVector<Value> named =
      findNamed(program, program.block().getArguments(), names, "input");
  for (Value input : named) {
    if (!ever.contains(input))
      refuse("'" + nameOf(input) + "' has no gradient: " + explainAbsence(program, input));
    if (rotary.contains(input))
      throw Failure(ErrorKind::Unsupported,
                    "'" + nameOf(input) + "' has no gradient: the tables of 'rope' are constants");
  }
  return named;
}

} // namespace

bool isReal(Value value) {
  return isa<ir::TensorType>(value.getType()) &&
         llvm::is_contained<StringRef>({"float", "f32"}, ir::declaredType(value));
}

SmallVector<Value> findOutputs(ir::ProgramOp program, const std::vector<std::string> &names) {
  const ValueRange outputs = program.returnOp().getOutputs();
  if (!names.empty())
    return findNamed(program, outputs, names, "output");
  const auto real = llvm::filter_to_vector(outputs, isReal);
  if (real.empty())
    refuse(program.getSymName().str() +
           " has no gradient: its outputs are integers, and a selection has none");
  const auto *out = llvm::find_if(real, [](Value output) { return nameOf(output) == "out"; });
  return {out == real.end() ? real.front() : *out};
}

DenseSet<Value> reachedFrom(ValueRange tensors) {
  DenseSet<Value> reached;
  for (SmallVector<Value> pending(tensors); !pending.empty();) {
    const Value tensor = pending.pop_back_val();
    if (isReal(tensor) && reached.insert(tensor).second && isa<OpResult>(tensor))
      pending.append(gradientSources(cast<OpResult>(tensor)));
  }
  return reached;
}

Flow::Flow(ir::ProgramOp program, const GradientRequest &request) {
  if (program.getSpecializedAttr())
    refuse("a program is differentiated before it is specialised");
  if (!program.getOps<ir::GradientOp>().empty())
    throw Failure(ErrorKind::Unsupported,
                  "a backward program has no gradient: there are no second derivatives");
  outputs = findOutputs(program, request.outputs);
  inputs = findInputs(program, request.inputs, outputs);
  wanted.insert_range(inputs);
  for (Operation &op : program.block())
    for (OpResult result : op.getResults())
      if (isReal(result) && llvm::any_of(gradientSources(result),
                                         [&](Value source) { return wanted.contains(source); }))
        wanted.insert(result);
}

} // namespace sparse_attn::gradients

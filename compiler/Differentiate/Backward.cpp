#include "compiler/Differentiate/Backward.h"

#include "compiler/Differentiate/Declarations.h"
#include "compiler/Differentiate/Pullback.h"
#include "dialect/SparseAttn/Limits.h"
#include "dialect/SparseAttn/Selections.h"
#include "dialect/SparseAttn/Shapes.h"
#include "support/Error.h"

using namespace mlir;

namespace sparse_attn::gradients {
namespace {

/// The names that a call of the program uses.
std::set<std::string> argumentNames(ir::ProgramOp program) {
  std::set<std::string> names;
  for (auto parameter : program.getParams().getAsRange<ir::SymbolAttr>())
    names.insert(parameter.getName().str());
  for (auto input : program.getInputs().getAsRange<ir::InputAttr>())
    names.insert(input.getName().str());
  for (StringRef name : program.returnOp().getNames().getAsValueRange<StringAttr>())
    names.insert(name.str());
  return names;
}

void checkGradientNames(ir::ProgramOp program, const Flow &flow) {
  const std::set<std::string> taken = argumentNames(program);
  for (Value tensor : llvm::concat<const Value>(flow.inputs, flow.outputs))
    if (const std::string name = *ir::externalName(tensor); taken.contains(gradientName(name)))
      throw Failure(ErrorKind::InvalidArgument, "the gradient of '" + name + "' is named '" +
                                                    gradientName(name) +
                                                    "', which the program uses; rename that");
}

/// An input has no stride, and scores are too large to keep.
bool isKept(Value tensor) {
  const ir::TensorInfo info = ir::tensorInfo(tensor);
  if (isa<ir::AttendOp, ir::ListOp>(tensor.getDefiningOp()))
    return true;
  return info.stride == 1 && info.role != Signature::Role::Scores &&
         (isa<ir::MergeOp>(tensor.getDefiningOp()) || ir::externalName(tensor));
}

} // namespace

Backward::Backward(ir::ProgramOp forward, const Flow &flow)
    : forward(forward), flow(flow), builder(forward.getContext()), location(forward.getLoc()) {
  checkGradientNames(forward, flow);
  builder.setInsertionPointAfter(forward);
  program = builder.cloneWithoutRegions(forward);
  const StringRef suffix = "_backward";
  program.setSymName(
      (forward.getSymName().take_front(ir::limits::nameLength - suffix.size()) + suffix).str());
  program.removeSummaryAttr();
  builder.createBlock(&program.getBody());

  for (Value input : forward.block().getArguments())
    primals.map(input, addInputLike(*ir::externalName(input), input));
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(forward.block()))) {
    setCurrentOp(op);
    if (ir::asSelection(op))
      recall(op);
    else if (!isa<ir::ReturnOp>(op))
      copy(op);
    ++place;
  }
  for (Value output : flow.outputs)
    addGradient(output, addInputLike(gradientName(*ir::externalName(output)), output));
}

Value Backward::addInput(const std::string &name, StringRef type, ArrayRef<Expr> shape) {
  const auto sizes = llvm::map_to_vector(
      shape, [&](const Expr &size) { return builder.getAttr<ir::ExprAttr>(size); });
  declarations.push_back(ir::InputAttr::get(builder.getContext(), name, type, sizes));
  return program.block().addArgument(builder.getType<ir::TensorType>(), location);
}

Value Backward::addInputLike(const std::string &name, Value tensor) {
  return addInput(name, ir::declaredType(tensor), ir::tensorInfo(tensor).shape);
}

Value Backward::keep(Value tensor) {
  if (std::optional<std::string> name = ir::externalName(tensor))
    return addInputLike(*name, tensor);
  const Signature::Role role = ir::tensorInfo(tensor).role;
  std::string name = role == Signature::Role::LogSumExp ? "saved_lse_"
                     : role == Signature::Role::Indices ? "saved_list_"
                     : role == Signature::Role::Counts  ? "saved_counts_"
                                                        : "saved_out_";
  name += std::to_string(place);
  const std::set<std::string> taken = argumentNames(forward);
  const std::string stem = name;
  for (int attempt = 1; taken.contains(name); ++attempt)
    name = stem + "_" + std::to_string(attempt);
  return saved.emplace_back(tensor, cast<BlockArgument>(addInputLike(name, tensor))).second;
}

void Backward::recall(Operation *op) {
  const ir::Selection selection = *ir::asSelection(op);
  ir::ListOp list;
  for (Operation *user : op->getUsers())
    if (auto given = dyn_cast<ir::ListOp>(user); given && ir::externalName(given.getIndices()))
      list = given;
  if (!list) {
    OpBuilder inForward(forward.returnOp());
    list = lists.emplace_back(ir::ListOp::create(inForward, location, op->getResult(0)));
  }
  primals.map(list.getIndices(), keep(list.getIndices()));
  const ir::ScoresLayout layout = ir::layoutOfScores(selection.scores);
  const Value scores = make<ir::RecallOp>(primal(list.getIndices()), layout.stride, layout.tokens);
  primals.map(op->getResult(0),
              make<ir::TopKOp>(scores, selection.k, primal(selection.among), Value()).getResult());
}

void Backward::copy(Operation *op) {
  if (isa<ir::TensorType>(op->getResult(0).getType()) && isKept(op->getResult(0))) {
    for (Value result : op->getResults())
      if (!primals.contains(result))
        primals.map(result, keep(result));
  } else if (auto rope = dyn_cast<ir::RopeOp>(op)) {
    primals.map(rope.getResult(), rotateLike(rope, primal(rope.getInput())).getResult());
  } else {
    builder.clone(*op, primals);
  }
}

ir::RopeOp Backward::rotateLike(ir::RopeOp rope, Value input) {
  IRMapping operands = primals;
  auto copy = cast<ir::RopeOp>(builder.clone(*rope, operands));
  copy.getInputMutable().assign(input);
  if (rope.getTokens() || rope.getStride())
    return copy;
  const ir::TensorInfo rows = ir::tensorInfo(rope.getResult());
  if (rows.querySide)
    copy.setTokensAttr(builder.getAttr<ir::ExprAttr>(*rows.tokens));
  else
    copy.setStrideAttr(builder.getAttr<ir::ExprAttr>(rows.stride));
  return copy;
}

Value Backward::gradientOf(Value tensor) {
  SmallVector<Value> &added = terms[tensor];
  if (added.size() > 1)
    added = {make<ir::SumOp>(tensor.getType(), ValueRange(added))};
  return added.empty() ? Value() : added.front();
}

void Backward::addGradient(Value tensor, Value term) {
  if (wants(tensor))
    terms[tensor].push_back(term);
}

SmallVector<Value> Backward::wantedTables(Region &region) const {
  return llvm::filter_to_vector(tablesOf(region), [&](Value table) { return wants(table); });
}

SmallVector<Value> Backward::primalsOf(ValueRange values) const {
  return llvm::map_to_vector(values, [&](Value value) { return primal(value); });
}

void Backward::copyRegion(Region &region, Region &copy) const {
  IRMapping values = primals;
  region.cloneInto(&copy, values);
}

void Backward::pullBack(Region &region, ir::PullbackOp op) {
  if (region.empty())
    return;
  const SmallVector<Value> tables = wantedTables(region);
  buildPullback(region, tables, primals, op.getPullback());
  for (auto [table, term] : llvm::zip_equal(tables, op.getDTables()))
    addGradient(table, term);
}

ir::ProgramOp Backward::finish() {
  location = forward.returnOp().getLoc();
  SmallVector<Value> results;
  SmallVector<Attribute> names;
  for (Value input : flow.inputs) {
    const Value gradient = gradientOf(input);
    results.push_back(gradient ? gradient : make<ir::ZerosOp>(primal(input)));
    names.push_back(builder.getStringAttr(gradientName(*ir::externalName(input))));
  }
  make<ir::ReturnOp>(results, builder.getArrayAttr(names));
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(program.block())))
    if (op.getNumResults() > 0 && op.use_empty())
      op.erase();

  ir::ReturnOp returned = forward.returnOp();
  names = llvm::to_vector(returned.getNames());
  for (auto [tensor, input] : saved) {
    if (input.use_empty())
      continue;
    returned.getOutputsMutable().append(tensor);
    names.push_back(builder.getStringAttr(declarations[input.getArgNumber()].getName()));
  }
  returned.setNamesAttr(builder.getArrayAttr(names));
  for (ir::ListOp list : lists)
    if (list->use_empty())
      list.erase();

  // The caller passes every gradient that it named, needed or not.
  declareWhatIsUsed(program, declarations, flow.outputs.size());
  return program;
}

} // namespace sparse_attn::gradients

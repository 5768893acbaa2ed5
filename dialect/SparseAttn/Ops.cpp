#include "dialect/SparseAttn/Syntax.h"
#include "dialect/SparseAttn/Verify.h"

#include "mlir/IR/Builders.h"

#include "dialect/SparseAttn/Interfaces.cpp.inc"

#define GET_OP_CLASSES
#include "dialect/SparseAttn/Ops.cpp.inc"

using namespace mlir;

namespace sparse_attn::ir {
namespace {

void nameArguments(Region &region, OpAsmSetValueNameFn setName, ArrayRef<StringRef> names) {
  if (!region.empty())
    for (auto [argument, name] : llvm::zip(region.getArguments(), names))
      setName(argument, name);
}

LogicalResult verifyIndexRegion(Region &region, StringRef description, int arguments,
                                ArrayRef<int> resultWidths) {
  Builder builder(region.getContext());
  const auto results = llvm::map_to_vector(
      resultWidths, [&](int width) -> Type { return builder.getIntegerType(width); });
  return verifyScalarRegion(region, description, SmallVector<Type>(arguments, builder.getI32Type()),
                            results);
}

LogicalResult verifyHasParts(Operation *op) {
  return op->getNumOperands() > 0 ? success() : op->emitOpError("needs at least one pattern");
}

LogicalResult verifyScoreRegion(Region &region, StringRef description) {
  const Type f32 = Float32Type::get(region.getContext());
  const Type i32 = IntegerType::get(region.getContext(), 32);
  return verifyScalarRegion(region, description, {f32, i32, i32, i32, i32}, f32);
}

LogicalResult verifyTakesSelect(Operation *op, ValueRange tensors) {
  auto select = tensors.front().getDefiningOp<SelectOp>();
  if (!select || !llvm::equal(tensors, select->getResults().take_front(tensors.size())))
    return op->emitOpError("must take the results of one select, in order");
  return success();
}

} // namespace

//===--- Attention ---===//

LogicalResult AttendOp::verify() {
  if (!getAlsoKey() != !getAlsoValue() || (getAlsoPattern() && !getAlsoKey()))
    return emitOpError("second source needs a key and a value");
  return success();
}

StringRef AttendOp::getDefaultDialect() { return SparseAttnDialect::getDialectNamespace(); }

void AttendOp::getAsmBlockArgumentNames(Region &region, OpAsmSetValueNameFn setName) {
  nameArguments(region, setName, {"score", "batch", "head", "t", "s"});
}

LogicalResult AttendOp::verifyRegions() {
  return verifyScoreRegion(getScore(), "region score(score, batch, head, t, s)");
}

LogicalResult MergeOp::verify() {
  if (getNumOperands() < 4 || getNumOperands() % 2 != 0)
    return emitOpError("needs two or more pairs of an output and its log-sum-exp, but has ")
           << getNumOperands() << " operands";
  return success();
}

LogicalResult ReturnOp::verify() {
  if (getOutputs().empty() || getOutputs().size() != getNames().size())
    return emitOpError("needs one or more outputs with a name each, but has ")
           << getOutputs().size() << " outputs and " << getNames().size() << " names";
  DenseSet<Value> seen;
  for (auto [name, output] : llvm::zip(getNames(), getOutputs())) {
    if (isa<BlockArgument>(output))
      return emitOpError("output ") << name << " must be computed, but is an input";
    if (!seen.insert(output).second)
      return emitOpError("output ") << name << " is already returned under another name";
  }
  return success();
}

//===--- Patterns ---===//

LogicalResult PrefixOp::verify() {
  if (static_cast<bool>(getLengths()) == static_cast<bool>(getLengthAttr()))
    return emitOpError("needs one length: either 'prefix(expression)' or 'prefix %lengths'");
  return success();
}

LogicalResult UnionOp::verify() { return verifyHasParts(*this); }
LogicalResult IntersectOp::verify() { return verifyHasParts(*this); }

StringRef MaskOp::getDefaultDialect() { return SparseAttnDialect::getDialectNamespace(); }

void MaskOp::getAsmBlockArgumentNames(Region &region, OpAsmSetValueNameFn setName) {
  nameArguments(region, setName, {"batch", "head", "t", "s"});
}

LogicalResult MaskOp::verifyRegions() {
  return verifyIndexRegion(getPredicate(), "region (batch, head, t, s)", 4, {1});
}

StringRef RangedOp::getDefaultDialect() { return SparseAttnDialect::getDialectNamespace(); }

void RangedOp::getAsmBlockArgumentNames(Region &region, OpAsmSetValueNameFn setName) {
  if (&region == &getBounds())
    nameArguments(region, setName, {"batch", "t"});
  else
    nameArguments(region, setName, {"batch", "head", "t", "s"});
}

LogicalResult RangedOp::verifyRegions() {
  return success(
      succeeded(verifyIndexRegion(getBounds(), "region bounds(batch, t)", 2, {32, 32})) &&
      succeeded(verifyIndexRegion(getLeftover(), "region leftover(batch, head, t, s)", 4, {1})));
}

StringRef ListedOp::getDefaultDialect() { return SparseAttnDialect::getDialectNamespace(); }

void ListedOp::getAsmBlockArgumentNames(Region &region, OpAsmSetValueNameFn setName) {
  nameArguments(region, setName, {"batch", "head", "t", "slot", "s"});
}

LogicalResult ListedOp::verifyRegions() {
  return success(
      succeeded(verifyIndexRegion(getCount(), "region count(batch, head, t)", 3, {32})) &&
      succeeded(verifyIndexRegion(getKey(), "region key(batch, head, t, slot)", 4, {32})) &&
      succeeded(
          verifyIndexRegion(getLeftover(), "region leftover(batch, head, t, slot, s)", 5, {1})));
}

//===--- Rows ---===//

LogicalResult PoolOp::verify() {
  if (getKind() == PoolKind::Softmax && !getGate())
    return emitOpError("softmax needs a gate, as in 'pool softmax %x gate(%g) stride(4)'");
  if (getKind() != PoolKind::Softmax && (getGate() || getBias()))
    return emitOpError() << stringifyPoolKind(getKind())
                         << " takes no gate or bias; only softmax does";
  return success();
}

LogicalResult GateOp::verify() {
  if (getNumOperands() == 0 || getNumOperands() % 2 != 0)
    return emitOpError("needs one or more pairs of an output and its logits, but has ")
           << getNumOperands() << " operands";
  return success();
}

//===--- Selection ---===//

StringRef ScoreOp::getDefaultDialect() { return SparseAttnDialect::getDialectNamespace(); }

void ScoreOp::getAsmBlockArgumentNames(Region &region, OpAsmSetValueNameFn setName) {
  nameArguments(region, setName, {"product", "batch", "head", "t", "entry"});
}

LogicalResult ScoreOp::verifyRegions() {
  return verifyScoreRegion(getActivation(), "region activation(product, batch, head, t, entry)");
}

LogicalResult ExpandOp::verify() {
  Operation *source = getSelection().getDefiningOp();
  if (!isa_and_nonnull<TopKOp, TopPOp>(source))
    return emitOpError("must take the result of top_k or top_p, but takes ")
           << (source ? source->getName().stripDialect() : "an input");
  return success();
}

StringRef SelectOp::getDefaultDialect() { return SparseAttnDialect::getDialectNamespace(); }

void SelectOp::getAsmBlockArgumentNames(Region &region, OpAsmSetValueNameFn setName) {
  if (&region == &getBounds())
    nameArguments(region, setName, {"batch", "t"});
  else
    nameArguments(region, setName, {"batch", "group", "t", "entry"});
}

LogicalResult SelectOp::verifyRegions() {
  return success(
      succeeded(verifyIndexRegion(getBounds(), "region bounds(batch, t)", 2, {32, 32})) &&
      succeeded(
          verifyIndexRegion(getLeftover(), "region leftover(batch, group, t, entry)", 4, {1})) &&
      succeeded(verifyIndexRegion(getForced(), "region forced(batch, group, t, entry)", 4, {1})));
}

LogicalResult TokenListOp::verify() { return verifyTakesSelect(*this, getOperands()); }

LogicalResult ChosenOp::verify() { return verifyTakesSelect(*this, getOperands().take_front(3)); }

//===--- Scalars ---===//

ParseResult ReadOp::parse(OpAsmParser &parser, OperationState &state) {
  OpAsmParser::UnresolvedOperand tensor;
  SmallVector<OpAsmParser::UnresolvedOperand> indices, condition, otherwise;
  Type type;
  auto parseClause = [&](StringRef keyword, UnresolvedOperands &operand) -> ParseResult {
    return parser.parseOptionalKeyword(keyword) ? ParseResult(success())
                                                : parser.parseOperand(operand.emplace_back());
  };
  if (parser.parseOperand(tensor) ||
      parser.parseOperandList(indices, AsmParser::Delimiter::Square) ||
      parseClause("if", condition) || parseClause("else", otherwise) ||
      parser.parseOptionalAttrDict(state.attributes) || parser.parseColonType(type))
    return failure();

  Builder &builder = parser.getBuilder();
  state.addTypes(type);
  state.getOrAddProperties<Properties>().operandSegmentSizes = {
      1, static_cast<int32_t>(indices.size()), static_cast<int32_t>(condition.size()),
      static_cast<int32_t>(otherwise.size())};
  return failure(parser.resolveOperand(tensor, builder.getType<TensorType>(), state.operands) ||
                 parser.resolveOperands(indices, builder.getI32Type(), state.operands) ||
                 parser.resolveOperands(condition, builder.getI1Type(), state.operands) ||
                 parser.resolveOperands(otherwise, type, state.operands));
}

void ReadOp::print(OpAsmPrinter &printer) {
  printer << " " << getTensor() << "[" << getIndices() << "]";
  if (getCondition())
    printer << " if " << getCondition();
  if (getOtherwise())
    printer << " else " << getOtherwise();
  printer.printOptionalAttrDict((*this)->getAttrs(), {getOperandSegmentSizeAttr()});
  printer << " : " << getType();
}

LogicalResult ReadOp::verify() {
  if (getOtherwise() && getOtherwise().getType() != getType())
    return emitOpError("'else' value must be ")
           << getType() << ", but is " << getOtherwise().getType();
  return success();
}

OpFoldResult ValueOp::fold(FoldAdaptor) {
  const Expr expr = getValueExpr();
  if (getType().isF32())
    return expr.constant() ? FloatAttr::get(getType(), toDouble(*expr.constant())) : nullptr;
  const std::optional<int64_t> integer = expr.constantInteger();
  return integer && llvm::isInt<32>(*integer) ? IntegerAttr::get(getType(), *integer) : nullptr;
}

} // namespace sparse_attn::ir

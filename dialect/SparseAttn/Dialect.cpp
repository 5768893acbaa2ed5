#include "dialect/SparseAttn/Shapes.h"
#include "dialect/SparseAttn/Syntax.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FoldInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

#include "dialect/SparseAttn/Dialect.cpp.inc"
#include "dialect/SparseAttn/Enums.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "dialect/SparseAttn/Types.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "dialect/SparseAttn/Attributes.cpp.inc"

using namespace mlir;

namespace sparse_attn::ir {
namespace {

/// Keeps constants in the scalar region that uses them, so that each region can be cloned alone.
struct FoldInterface : DialectFoldInterface {
  using DialectFoldInterface::DialectFoldInterface;
  bool shouldMaterializeInto(Region *) const final { return true; }
};

bool isInt64(NamedAttribute entry) {
  auto integer = dyn_cast<IntegerAttr>(entry.getValue());
  return integer && integer.getType().isSignlessInteger(64);
}

std::optional<Alignment> asAlignment(NamedAttribute entry) {
  auto name = dyn_cast<StringAttr>(entry.getValue());
  return name ? parseAlignmentName(name) : std::nullopt;
}

} // namespace

void SparseAttnDialect::initialize() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "dialect/SparseAttn/Types.cpp.inc"
      >();
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialect/SparseAttn/Attributes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialect/SparseAttn/Ops.cpp.inc"
      >();
  addInterfaces<FoldInterface>();
}

Operation *SparseAttnDialect::materializeConstant(OpBuilder &builder, Attribute value, Type type,
                                                  Location location) {
  return arith::ConstantOp::materialize(builder, value, type, location);
}

Attribute ExprAttr::parse(AsmParser &parser, Type) {
  ExprAttr expr;
  if (parser.parseLess() || parseExpr(parser, expr) || parser.parseGreater())
    return {};
  return expr;
}

void ExprAttr::print(AsmPrinter &printer) const { printer << "<" << getValue().str() << ">"; }

Attribute SymbolAttr::parse(AsmParser &parser, Type) {
  SymbolAttr symbol;
  if (parser.parseLess() || parseSymbol(parser, /*typed=*/true, symbol) || parser.parseGreater())
    return {};
  return symbol;
}

void SymbolAttr::print(AsmPrinter &printer) const {
  printer << "<";
  printSymbol(printer, /*typed=*/true, *this);
  printer << ">";
}

Attribute InputAttr::parse(AsmParser &parser, Type) {
  StringRef name;
  InputAttr input;
  if (parser.parseLess() || parser.parseKeyword(&name) || parseInputType(parser, name, input) ||
      parser.parseGreater())
    return {};
  return input;
}

void InputAttr::print(AsmPrinter &printer) const {
  printer << "<" << getName();
  printInputType(printer, *this);
  printer << ">";
}

// The relation is quoted, since angle brackets must balance in an attribute.
Attribute RequirementAttr::parse(AsmParser &parser, Type) {
  ExprAttr left, right;
  std::string relation, message;
  if (parser.parseLess() || parseExpr(parser, left) || parser.parseString(&relation) ||
      parseExpr(parser, right) || parser.parseComma() || parser.parseString(&message) ||
      parser.parseGreater())
    return {};
  if (!llvm::is_contained<StringRef>({"==", "<", "<=", ">", ">="}, relation)) {
    parser.emitError(parser.getNameLoc(), "expected a comparison: ==, <, <=, > or >=");
    return {};
  }
  return get(parser.getContext(), left, relation, right, message);
}

void RequirementAttr::print(AsmPrinter &printer) const {
  printer << "<" << getLeft().getValue().str() << " \"" << getRelation() << "\" "
          << getRight().getValue().str() << ", ";
  printer.printString(getMessage());
  printer << ">";
}

LogicalResult SpecializationAttr::verify(function_ref<InFlightDiagnostic()> emitError, StringAttr,
                                         StringAttr dtype, DictionaryAttr symbols,
                                         DictionaryAttr buckets, DictionaryAttr alignment, bool) {
  const std::optional<ElementType> type = parseElementType(dtype.getValue());
  if (!type || !isFloat(*type))
    return emitError() << "the float type must be bf16, f16 or f32, but is " << dtype;
  for (NamedAttribute symbol : symbols)
    if (!isInt64(symbol) && !isa<FloatAttr>(symbol.getValue()))
      return emitError() << "symbol " << symbol.getName() << " must be an i64 or a float";
  for (NamedAttribute bucket : buckets)
    if (!isInt64(bucket))
      return emitError() << "bucket " << bucket.getName() << " must be an i64";
  for (NamedAttribute tensor : alignment)
    if (!asAlignment(tensor))
      return emitError() << "the alignment of " << tensor.getName()
                         << " must be strided, contiguous or vectorised";
  return success();
}

SpecializationAttr SpecializationAttr::from(MLIRContext *context, const Specialization &value) {
  Builder builder(context);
  NamedAttrList symbols, buckets, alignment;
  for (const auto &[name, number] : value.symbols) {
    if (const auto *integer = std::get_if<int64_t>(&number))
      symbols.append(name, builder.getI64IntegerAttr(*integer));
    else
      symbols.append(name, builder.getF64FloatAttr(toDouble(number)));
  }
  for (const auto &[text, number] : value.buckets)
    buckets.append(text, builder.getI64IntegerAttr(number));
  for (const auto &[name, kind] : value.alignment)
    alignment.append(name, builder.getStringAttr(alignmentName(kind)));
  return get(context, builder.getStringAttr(value.arch),
             builder.getStringAttr(nameOf(value.floatType)), symbols.getDictionary(context),
             buckets.getDictionary(context), alignment.getDictionary(context), value.deterministic);
}

Specialization SpecializationAttr::getValue() const {
  Specialization value;
  value.arch = getArch().str();
  value.deterministic = getDeterministic();
  value.floatType = *parseElementType(getDtype().getValue());
  for (NamedAttribute symbol : getSymbols()) {
    Number &number = value.symbols[symbol.getName().str()];
    if (auto integer = mlir::dyn_cast<IntegerAttr>(symbol.getValue()))
      number = integer.getInt();
    else
      number = mlir::cast<FloatAttr>(symbol.getValue()).getValueAsDouble();
  }
  for (NamedAttribute bucket : getBuckets())
    value.buckets[bucket.getName().str()] = mlir::cast<IntegerAttr>(bucket.getValue()).getInt();
  for (NamedAttribute tensor : getAlignment())
    value.alignment[tensor.getName().str()] = *asAlignment(tensor);
  return value;
}

} // namespace sparse_attn::ir

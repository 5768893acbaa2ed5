#include "dialect/SparseAttn/SignatureBuilder.h"

#include "support/Error.h"

using namespace mlir;

namespace sparse_attn::ir {
namespace {

Expr atMost(const Expr &a, const Expr &b) { return a == b ? Expr(1) : Expr(1) - less(b, a); }

/// "the window (w + 1)"
std::string shown(const std::string &what, const Expr &value) {
  return what + " (" + value.str() + ")";
}

} // namespace

SignatureBuilder::SignatureBuilder(ProgramOp program)
    : program(program), current(program), programRequests(requestsOf(program)) {
  signature.name = program.getSymName();
  signature.summary = program.getSummary().value_or("");
  for (auto dimension : program.getDims().getAsRange<SymbolAttr>()) {
    if (dimension.getReal())
      error("dimension '" + dimension.getName().str() + "' must be an integer");
    declare(dimension, signature.dimensions);
  }
  for (auto parameter : program.getParams().getAsRange<SymbolAttr>())
    declare(parameter, signature.parameters);
  checkInputs();
  for (RequirementAttr requirement : program.requirements())
    declare(requirement);
  if (!program.getSpecializedAttr())
    return;
  for (const auto &[name, value] : program.specialization().symbols)
    compiled.insert(name);
  if (programRequests)
    for (const std::string &name : {std::string(requestName), hostName(programRequests->batch)})
      symbolIsReal[name] = false;
}

void SignatureBuilder::declare(SymbolAttr symbol, std::vector<Signature::Symbol> &list) {
  const std::string name = symbol.getName().str();
  std::optional<Expr> defaultValue;
  if (symbol.getDefaultValue()) {
    const std::string what = "the default of " + name;
    defaultValue = symbol.getDefaultValue().getValue();
    if (!symbol.getReal())
      checkInteger(*defaultValue, what);
    else if (!isReal(*defaultValue, what))
      defaultValue = *defaultValue * Expr::number(1.0);
  }
  symbolIsReal[name] = symbol.getReal();
  list.push_back({name, symbol.getReal(), defaultValue, false});
}

void SignatureBuilder::declare(RequirementAttr requirement) {
  Expr left = requirement.getLeft().getValue(), right = requirement.getRight().getValue();
  checkNumber(left, "a requirement");
  checkNumber(right, "a requirement");
  const StringRef relation = requirement.getRelation();
  if (relation.starts_with(">"))
    std::swap(left, right);
  Expr condition = relation.ends_with("=") ? atMost(left, right) : less(left, right);
  if (relation == "==")
    condition = condition * atMost(right, left);
  require(condition, requirement.getMessage().str());
}

void SignatureBuilder::checkInputs() {
  std::set<std::string> bound;
  for (auto input : program.getInputs().getAsRange<InputAttr>()) {
    for (auto [axis, size] : llvm::enumerate(input.getShape())) {
      const std::string what = "axis " + std::to_string(axis) + " of " + input.getName().str();
      checkInteger(size.getValue(), what);
      if (size.getValue().constantInteger().value_or(0) < 0)
        error(shown(what, size.getValue()) + " must not be negative");
      if (const auto name = boundByAxis(size.getValue());
          name && (name->second == 0 || (programRequests && name->first == programRequests->batch)))
        bound.insert(name->first);
    }
  }
  for (Signature::Symbol &dimension : signature.dimensions) {
    dimension.passed = programRequests && programRequests->find(Expr::name(dimension.name));
    if (dimension.passed && bound.contains(dimension.name))
      dimension.capacity = Expr::name(dimension.name);
    if (!dimension.passed && !bound.contains(dimension.name))
      error("dimension '" + dimension.name +
            "' must be a whole axis of some input; otherwise make it a parameter");
  }
}

void SignatureBuilder::error(const std::string &message) {
  if (!std::exchange(hasFailed, true))
    current->emitOpError(Twine(message));
}

bool SignatureBuilder::isReal(const Expr &expr, const std::string &what) {
  using Kind = Expr::Kind;
  if (expr.constant())
    return !expr.constantInteger();
  if (std::optional<std::string> name = expr.asName()) {
    if (!symbolIsReal.contains(*name))
      error(what + " uses '" + *name + "', which is no dimension or parameter declared before it");
    return symbolIsReal.lookup(*name);
  }

  bool real = false;
  for (const Expr &operand : expr.operands())
    real |= isReal(operand, what);
  if (real &&
      llvm::is_contained({Kind::FloorDiv, Kind::CeilDiv, Kind::Mod, Kind::Pow2, Kind::CeilLog2},
                         expr.kind()))
    error(what + ": '" + expr.str() + "' needs integers, but has a real operand");
  // Constants fold unless the operation fails.
  if (llvm::all_of(expr.operands(), [](const Expr &part) { return part.constant().has_value(); })) {
    try {
      expr.evaluate({});
    } catch (const Failure &fault) {
      error(what + ": " + fault.what());
    }
  }
  return expr.kind() == Kind::Sqrt || (real && expr.kind() != Kind::Less);
}

void SignatureBuilder::checkNumber(const Expr &expr, const std::string &what) {
  isReal(expr, what);
}

void SignatureBuilder::checkInteger(const Expr &expr, const std::string &what) {
  if (isReal(expr, what))
    error(shown(what, expr) + " must be an integer, but is real");
}

void SignatureBuilder::require(const Expr &condition, const std::string &message) {
  if (condition.constantInteger() == 0)
    error(message);
  else if (!condition.constant() && conditions.insert(condition.str()).second)
    signature.requirements.push_back({condition, message});
}

void SignatureBuilder::requireEqual(const Expr &actual, const std::string &what,
                                    const Expr &expected, const std::string &reference) {
  // The host sees only the longest. A table of blocks may be larger than a request needs.
  if (programRequests && actual != expected &&
      (programRequests->varies(actual) ||
       (programRequests->varies(expected) && expected.kind() != Expr::Kind::CeilDiv)))
    error(shown(what, actual) + " must be written as " + shown(reference, expected) +
          " is, since views make that differ among the requests");
  require(atMost(actual, expected) * atMost(expected, actual),
          shown(what, actual) + " must equal " + shown(reference, expected));
}

void SignatureBuilder::requireBetween(const Expr &value, const std::string &what, const Expr &low,
                                      const Expr &high) {
  const std::string message =
      shown(what, value) + " must be from " + low.str() + " to " + high.str();
  require(atMost(low, value), message);
  require(atMost(value, high), message);
}

void SignatureBuilder::requireDivides(const Expr &divisor, const std::string &what,
                                      const Expr &whole, const std::string &reference) {
  const std::string message = shown(what, divisor) + " must divide " + shown(reference, whole);
  if (divisor == whole || divisor.constantInteger() == 1)
    return;
  require(less(0, divisor), message);
  require(less(Expr::apply(Expr::Kind::Mod, {whole, max(divisor, 1)}), 1), message);
}

void SignatureBuilder::requireExact(const Expr &expr, const std::string &what) {
  for (const Expr &operand : expr.operands())
    requireExact(operand, what);
  if (expr.kind() == Expr::Kind::Div && !isReal(expr, what))
    requireDivides(expr.operands()[1], "in " + what + ", the divisor", expr.operands()[0],
                   "the dividend");
}

void SignatureBuilder::requireFinite(const Expr &value, const std::string &what) {
  // Leaves room in f32 for a factor of log2(e).
  require(less(Expr::number(-1e38), value) * less(value, Expr::number(1e38)),
          shown(what, value) + " must be finite, and less than 1e38 in magnitude");
}

void SignatureBuilder::compile(const Expr &expr) {
  if (programRequests && programRequests->varies(expr))
    error(expr.str() + " is compiled in, so views must not make it differ among the requests");
  compiled.merge(expr.names());
}

bool SignatureBuilder::isDimension(const Expr &size) const {
  return llvm::any_of(signature.dimensions, [&](const Signature::Symbol &dimension) {
    return size.asName() == dimension.name;
  });
}

void SignatureBuilder::addCapacity(const Expr &dimension, const Expr &capacity) {
  for (Signature::Symbol &symbol : signature.dimensions)
    if (dimension.asName() == symbol.name && symbol.capacity != dimension &&
        !programRequests->namesLength(capacity) &&
        conditions.insert("room " + symbol.name + capacity.str()).second)
      symbol.capacity = symbol.capacity ? min(*symbol.capacity, capacity) : capacity;
}

void SignatureBuilder::addBucket(const Expr &bucket) {
  if (!bucket.constant() && !llvm::is_contained(signature.buckets, bucket))
    signature.buckets.push_back(bucket);
}

void SignatureBuilder::hint(Value tensor, Signature::Content content, const Expr &limit) {
  if (Signature::Tensor &known = traits(tensor); known.content == Signature::Content::Values) {
    known.content = content;
    known.contentLimit = limit;
  }
}

Signature::Tensor &SignatureBuilder::traits(Value tensor) {
  ViewOp view = viewOf(tensor);
  return tensors[view ? view.getStored() : tensor];
}

Signature::Tensor SignatureBuilder::describe(Value tensor) {
  const TensorInfo info = tensorInfo(tensor);
  Signature::Tensor result = traits(tensor);
  result.name = *externalName(tensor);
  result.type = info.type;
  result.shape = storedShape(tensor);
  result.role = info.role;
  result.ragged = result.shape.size() < info.shape.size();
  return result;
}

Signature SignatureBuilder::finish() {
  for (auto *symbols : {&signature.dimensions, &signature.parameters})
    for (Signature::Symbol &symbol : *symbols)
      symbol.compiled = compiled.contains(symbol.name);
  for (Value input : program.block().getArguments())
    signature.inputs.push_back(describe(input));
  for (Value output : program.returnOp().getOutputs())
    signature.outputs.push_back(describe(output));
  return std::move(signature);
}

} // namespace sparse_attn::ir

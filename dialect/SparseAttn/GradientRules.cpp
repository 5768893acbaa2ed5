// What the gradient ops demand, beyond what their forward ops do.

#include "dialect/SparseAttn/LongBitmaps.h"
#include "dialect/SparseAttn/ShapeRules.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace sparse_attn::ir {

void ShapeRules::checkLike(Value tensor, StringRef role, StringRef type, ArrayRef<Expr> shape) {
  const std::string layout =
      "[" + llvm::join(SmallVector<StringRef>(shape.size(), "_"), ", ") + "]";
  if (!builder.ok() || !expect(tensor, role, {type}, {layout}))
    return;
  const Operand given(tensor, role);
  for (auto [axis, size] : llvm::enumerate(shape))
    builder.requireEqual(given.shape[axis], "axis " + std::to_string(axis) + " of " + given.name,
                         size, "that of the forward");
}

void ShapeRules::checkRowsLike(Value tensor, StringRef role, StringRef type, ArrayRef<Expr> shape) {
  checkLike(tensor, role, type, shape);
  if (!builder.ok())
    return;
  const std::vector<Expr> given = tensorInfo(tensor).shape;
  for (const Expr &size : ArrayRef(given).drop_front(2))
    builder.compile(size);
  if (type == "float")
    builder.preferVectorised(tensor);
}

bool ShapeRules::checkUpstreamOf(Value out, Value upstream) {
  if (!expect(out, "the output", {"float"}, {"[B, S, H, Dv]"}))
    return false;
  checkParts(out);
  builder.preferVectorised(out);
  checkRowsLike(upstream, "upstream", "float", tensorInfo(out).shape);
  return builder.ok();
}

void ShapeRules::checkPerHead(Value tensor, StringRef role, Value rows) {
  if (tensor && builder.ok())
    checkRowsLike(tensor, role, "f32", ArrayRef<Expr>(tensorInfo(rows).shape).take_front(3));
}

bool ShapeRules::expectReal(Value tensor, StringRef role) {
  const StringRef type = declaredType(tensor);
  if (type != "float" && type != "f32")
    builder.error(role.str() + " must be float or f32, but is " + type.str());
  return builder.ok();
}

void ShapeRules::check(AttendGradOp op) {
  checkSource(op, {op.getKey(), op.getValue(), op.getPattern()});
  if (!builder.ok())
    return;
  builder.addBucket(longBitmapsBucket(op));
  checkScale(op.getScale());
  std::vector<Expr> out = tensorInfo(op.getQuery()).shape;
  out.back() = valueWidthOf(op);
  checkRowsLike(op.getUpstream(), "upstream", "float", out);
  checkPerHead(op.getLse(), "lse", op.getQuery());
  checkPerHead(op.getDelta(), "delta", op.getQuery());
  for (Value table : op.getTables())
    expectReal(table, "a table");
  for (Value result : op->getResults().take_front(3))
    builder.preferVectorised(result);
}

void ShapeRules::check(AccumulateOp op) {
  const Operand table(op.owner().getTables()[op.getTable()], "table");
  checkElement(table, op.getIndices().size());
}

void ShapeRules::check(DeltaOp op) {
  if (checkUpstreamOf(op.getOut(), op.getUpstream()))
    checkPerHead(op.getMinus(), "minus", op.getOut());
}

void ShapeRules::check(SinksGradOp op) {
  if (!expect(op.getSinks(), "sinks", {"float", "f32"}, {"[H]"}) ||
      !expect(op.getLse(), "lse", {"f32"}, {"[B, S, H]"}))
    return;
  const Operand sinks(op.getSinks(), "sinks"), lse(op.getLse(), "lse");
  checkRows(lse);
  match("the heads", sinks, 0, lse, 2);
  builder.compile(sinks.shape[0]);
  checkPerHead(op.getDelta(), "delta", op.getLse());
}

void ShapeRules::check(MergeGradOp op) {
  if (!checkUpstreamOf(op.getPart(), op.getUpstream()))
    return;
  checkPerHead(op.getPartLse(), "the part's lse", op.getPart());
  checkPerHead(op.getLse(), "lse", op.getPart());
  checkPerHead(op.getDelta(), "delta", op.getPart());
  builder.preferVectorised(op.getDPart());
}

void ShapeRules::check(GateGradOp op) {
  if (!checkUpstreamOf(op.getPart(), op.getUpstream()) ||
      !expect(op.getLogits(), "logits", {"float", "f32"}, {"[B, S, H]", "[B, S, H, Dv]"}))
    return;
  checkParts({op.getPart(), op.getLogits()});
  builder.preferVectorised(op.getDPart());
  if (tensorInfo(op.getLogits()).shape.size() == 4) {
    builder.preferVectorised(op.getLogits());
    builder.preferVectorised(op.getDLogits());
  }
}

void ShapeRules::check(PoolGradOp op) {
  const TensorInfo pooled =
      pooledInfo(op.getInput(), op.getStride(), op.windowSize(), op.getSplit());
  checkPool(op, pooled);
  if (declaredType(op.getInput()) == "f32")
    checkLike(op.getUpstream(), "upstream", "f32", pooled.shape);
  else
    checkRowsLike(op.getUpstream(), "upstream", "float", pooled.shape);
  for (Value result : op->getResults())
    builder.preferVectorised(result);
}

void ShapeRules::check(RmsNormGradOp op) {
  checkNorm(op);
  checkRowsLike(op.getUpstream(), "upstream", "float", tensorInfo(op.getInput()).shape);
  builder.preferVectorised(op.getDInput());
}

void ShapeRules::check(SumOp op) {
  const Value first = op.getTerms().front();
  if (!expectReal(first, "a term"))
    return;
  for (Value term : op.getTerms()) {
    checkLike(term, "a term", declaredType(first), tensorInfo(first).shape);
    builder.preferVectorised(term);
  }
  builder.preferVectorised(op.getResult());
}

void ShapeRules::check(ZerosOp op) {
  expectReal(op.getLike(), "the tensor");
  builder.preferVectorised(op.getResult());
}

void ShapeRules::check(RecallOp op) {
  if (!expect(op.getList(), "list", {"i32"}, {"[S, K]", "[B, S, K]", "[B, S, X, K]"}))
    return;
  checkCompiled(op.getStride(), "the stride", 1);
  builder.checkInteger(op.getTokens(), "the tokens");
  checkExtent(op.getTokens(), "the tokens");
  builder.hint(op.getList(), Content::Indices, floorDiv(op.getTokens(), op.getStride()));
}

} // namespace sparse_attn::ir

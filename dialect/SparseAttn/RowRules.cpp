// What pools, norms, rotations and gates demand.

#include "dialect/SparseAttn/ShapeRules.h"

using namespace mlir;

namespace sparse_attn::ir {

bool ShapeRules::checkRowInput(Value input, const TensorInfo &result) {
  if (!expect(input, "input", {"float"}, {"[B, N, G, D]", "[B, N, D]"}))
    return false;
  const Operand rows(input, "input");
  checkExtent(rows.shape[0], "the batch size of " + rows.name);
  checkExtent(rows.shape[1], "the length of " + rows.name);
  if (rows.shape.size() == 4)
    checkCompiled(rows.shape[2], "the heads of " + rows.name, 1);
  builder.compile(rows.shape.back());
  checkHeadSize(result.shape.back(), "the head size of " + rows.name);
  builder.preferVectorised(input);
  return true;
}

template <typename Op>
void ShapeRules::checkGateAndBias(Op op) {
  const Operand input(op.getInput(), "input");
  const size_t rank = input.shape.size();
  if (!expect(op.getGate(), "gate", {"float"}, {rank == 4 ? "[B, N, G, D]" : "[B, N, D]"}))
    return;
  const Operand gate(op.getGate(), "gate");
  match("the batch size", gate, 0, input, 0);
  match("the length", gate, 1, input, 1);
  for (size_t axis = 2; axis < rank; ++axis) {
    match(axis + 1 == rank ? "the channels" : "the heads", gate, axis, input, axis);
    builder.compile(gate.shape[axis]);
  }
  builder.preferVectorised(op.getGate());

  if (!op.getBias() || !expect(op.getBias(), "bias", {"f32", "float"}, {"[slots, D]"}))
    return;
  const Operand bias(op.getBias(), "bias");
  const bool byStride = op.getSplit() || !op.getWindow();
  builder.requireEqual(bias.shape[0], "the rows of " + bias.name,
                       byStride ? op.getStride() : op.windowSize(),
                       byStride ? "the pool's stride" : "the pool's window");
  match("the channels", bias, 1, input, rank - 1);
  builder.compile(bias.shape[0]);
  builder.compile(bias.shape[1]);
  builder.preferVectorised(op.getBias());
}

template <typename Op>
void ShapeRules::checkPool(Op op, const TensorInfo &result) {
  checkCompiled(op.getStride(), "the pool's stride", 1);
  checkCompiled(op.windowSize(), "the pool's window", 1);
  builder.require(op.getStride() == op.windowSize() ? 1 : less(op.getStride(), op.windowSize() + 1),
                  "the pool's window (" + op.windowSize().str() +
                      ") must be at least its stride (" + op.getStride().str() + ")");
  checkExtent(result.stride, "the tokens of one pool", 1);

  if (poolsScores(op)) {
    if (op.getKind() == PoolKind::Softmax || op.getSplit())
      builder.error("of scores must be mean or max, with no split");
    checkScores(op.getInput());
    return;
  }
  if (op.getSplit()) {
    const Operand input(op.getInput(), "input");
    builder.requireDivides(op.getStride(), "with split, the pool's stride", op.windowSize(),
                           "its window");
    builder.requireDivides(floorDiv(op.windowSize(), op.getStride()),
                           "with split, the window over the stride", input.shape.back(),
                           "the channels of " + input.name);
  }
  if (checkRowInput(op.getInput(), result) && op.getGate())
    checkGateAndBias(op);
}
template void ShapeRules::checkPool(PoolGradOp, const TensorInfo &);

void ShapeRules::check(PoolOp op) {
  checkPool(op, tensorInfo(op.getResult()));
  if (!poolsScores(op))
    builder.preferVectorised(op.getResult());
}

template <typename Op>
void ShapeRules::checkNorm(Op op) {
  if (!checkRowInput(op.getInput(), tensorInfo(op.getInput())))
    return;
  builder.checkNumber(op.getEps(), "eps");
  builder.requireFinite(op.getEps(), "eps");
  builder.require(1 - less(op.getEps(), 0), "eps (" + op.getEps().str() + ") must not be negative");
  if (!op.getWeight() || !expect(op.getWeight(), "weight", {"float", "f32"}, {"[D]"}))
    return;
  const Operand input(op.getInput(), "input"), weight(op.getWeight(), "weight");
  match("the channels", weight, 0, input, input.shape.size() - 1);
  builder.compile(weight.shape[0]);
  builder.preferVectorised(op.getWeight());
  builder.hint(op.getWeight(), op.getOnePlus() ? Content::NormOffsets : Content::NormWeights);
}
template void ShapeRules::checkNorm(RmsNormGradOp);

void ShapeRules::check(RmsNormOp op) {
  checkNorm(op);
  builder.preferVectorised(op.getResult());
}

void ShapeRules::check(RopeOp op) {
  builder.preferVectorised(op.getResult());
  if (!checkRowInput(op.getInput(), tensorInfo(op.getInput())) ||
      !expect(op.getCos(), "cos", {"f32", "float"}, {"[positions, pairs]"}) ||
      !expect(op.getSin(), "sin", {"f32", "float"}, {"[positions, pairs]"}))
    return;
  const Operand input(op.getInput(), "input"), cos(op.getCos(), "cos"), sin(op.getSin(), "sin");
  match("the positions", sin, 0, cos, 0);
  match("the pairs", sin, 1, cos, 1);
  checkCompiled(cos.shape[1], "the pairs of " + cos.name, 1);
  builder.compile(sin.shape[1]);
  const Expr channel = op.getChannel().value_or(0), offset = op.getOffset().value_or(0);
  checkCompiled(channel, "the first rotated channel", 0);
  builder.requireBetween(channel + cos.shape[1] * 2, "the end of the rotated channels", 2,
                         input.shape.back());
  builder.checkInteger(offset, "the position offset");
  checkExtent(offset, "the position offset");
  checkExtent(cos.shape[0], "the positions of " + cos.name);
  checkCompiled(op.getStride().value_or(1), "the stride", 1);
  builder.checkInteger(op.getTokens().value_or(0), "the tokens");
  checkExtent(op.getTokens().value_or(0), "the tokens");

  if (op.getPositions()) {
    if (op.getOffset())
      builder.error("takes positions or an offset, but not both");
    if (!expect(op.getPositions(), "positions", {"i32", "i64"}, {"[B, N]"}))
      return;
    const Operand ids(op.getPositions(), "positions");
    match("the batch size", ids, 0, input, 0);
    match("the length", ids, 1, input, 1);
  } else if (!op.getLenient()) {
    const RopePositions positions = positionsOf(op);
    const Expr last = max(positions.first + positions.step * (input.shape[1] - 1), 0);
    builder.require(max(less(last, cos.shape[0]), less(input.shape[1], 1)),
                    "the positions of " + cos.name + " (" + cos.shape[0].str() +
                        ") must exceed the last position of " + input.name + " (" + last.str() +
                        ")");
  }
  builder.preferVectorised(op.getCos());
  builder.preferVectorised(op.getSin());
  builder.hint(op.getCos(), Content::RotaryCos);
  builder.hint(op.getSin(), Content::RotarySin);
}

void ShapeRules::check(GateOp op) {
  for (auto [out, logits] : llvm::zip(op.getOuts(), op.getLogits()))
    if (!expect(out, "a part's output", {"float"}, {"[B, S, H, Dv]"}) ||
        !expect(logits, "a part's logits", {"float", "f32"}, {"[B, S, H]", "[B, S, H, Dv]"}))
      return;
  checkParts(op->getOperands());
  for (Value tensor : op->getOperands())
    if (tensorInfo(tensor).shape.size() == 4)
      builder.preferVectorised(tensor);
  builder.preferVectorised(op.getResult());
}

} // namespace sparse_attn::ir

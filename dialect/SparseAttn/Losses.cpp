// What the ops that train an indexer demand.

#include "dialect/SparseAttn/Losses.h"

#include "dialect/SparseAttn/Limits.h"
#include "dialect/SparseAttn/ShapeRules.h"
#include "dialect/SparseAttn/Verify.h"

using namespace mlir;

namespace sparse_attn::ir {
namespace {

LogicalResult verifyComesFromScore(Operation *op, Value tensor, StringRef role) {
  Operation *source = tensor.getDefiningOp();
  if (isa_and_present<ScoreOp>(source))
    return success();
  return op->emitOpError() << role << " must be the result of a score, but is "
                           << (source ? "that of " + source->getName().stripDialect().str()
                                      : "an input");
}

LogicalResult verifyDivergence(Operation *op) {
  return success(succeeded(verifyComesFromScore(op, op->getOperand(0), "target")) &&
                 succeeded(verifyComesFromScore(op, op->getOperand(1), "second operand")));
}

template <typename Op>
Divergence viewOf(Op op, Value upstream) {
  return {op,       op.getTarget(),  op.getScores(), op.getPattern(),
          upstream, op.getPoolMax(), op.getSlots()};
}

} // namespace

std::optional<Divergence> Divergence::of(Operation *op) {
  if (auto loss = dyn_cast_if_present<KlDivergenceOp>(op))
    return viewOf(loss, {});
  if (auto gradient = dyn_cast_if_present<KlDivergenceGradOp>(op))
    return viewOf(gradient, gradient.getUpstream());
  return std::nullopt;
}

Expr Divergence::run() const {
  return floorDiv(layoutOfScores(scores).stride, layoutOfScores(target).stride);
}

Expr Divergence::groupsPerRow() const {
  return floorDiv(layoutOfScores(target).groups, layoutOfScores(scores).groups);
}

//===--- Without shapes ---===//

LogicalResult KlDivergenceOp::verify() { return verifyDivergence(*this); }

LogicalResult KlDivergenceGradOp::verify() {
  for (OpOperand &use : getResult().getUses()) {
    auto user = dyn_cast<ScoreGradOp>(use.getOwner());
    if (!user || use != user.getUpstreamMutable() || user.getScores() != getScores() ||
        !getResult().hasOneUse())
      return emitOpError("may only be the upstream of one score_grad of its scores");
  }
  return verifyDivergence(*this);
}

ScoreOp ScoreGradOp::score() { return getScores().getDefiningOp<ScoreOp>(); }

LogicalResult ScoreGradOp::verify() {
  if (failed(verifyComesFromScore(*this, getScores(), "first operand")))
    return failure();
  if (!score().getWeights() && !getDWeights().use_empty())
    return emitOpError("result 2 must have no use, since there are no weights");
  return success();
}

LogicalResult ScoreGradOp::verifyRegions() {
  return verifyPullback(*this, score().getActivation());
}

StringRef ScoreGradOp::getDefaultDialect() { return SparseAttnDialect::getDialectNamespace(); }

void ScoreGradOp::getAsmBlockArgumentNames(Region &region, OpAsmSetValueNameFn setName) {
  if (!region.empty())
    for (auto [argument, name] : llvm::zip(
             region.getArguments(), std::array{"product", "dy", "batch", "head", "t", "entry"}))
      setName(argument, name);
}

//===--- Shapes ---===//

void ShapeRules::check(const Divergence &divergence) {
  const ScoresLayout target = layoutOfScores(divergence.target);
  const ScoresLayout scores = layoutOfScores(divergence.scores);
  builder.requireEqual(target.batch, "the batch size of the target", scores.batch,
                       "that of the scores");
  builder.requireEqual(target.queries, "the queries of the target", scores.queries,
                       "those of the scores");
  builder.requireEqual(target.tokens, "the tokens of the target", scores.tokens,
                       "those of the scores");
  builder.requireDivides(scores.groups, "the groups of the scores", target.groups,
                         "those of the target");
  builder.requireDivides(target.stride, "the stride of the target", scores.stride,
                         "that of the scores");
  if (divergence.slots)
    builder.checkInteger(*divergence.slots, "the slots");
  if (divergence.upstream) {
    const std::vector<Expr> shape = tensorInfo(divergence.scores).shape;
    checkLike(divergence.upstream, "upstream", "f32", ArrayRef(shape).drop_back());
  }
  if (!divergence.pattern || !builder.ok())
    return;
  Problem problem = candidatesOf(divergence.scores);
  problem.choosesCandidates = false;
  fit(divergence.pattern, problem);
  if (problem.hasUnion)
    problem.listSlots = problem.listSlots + scores.entries * limits::rangesBesideLists;
  if (problem.hasList)
    checkExtent(problem.listSlots * divergence.run(), "the target's entries in a row of the lists");
}

void ShapeRules::check(ListPoolsOp op) {
  if (!expect(op.getList(), "list", {"i32"}, {"[B, S, K]", "[B, S, X, K]"}))
    return;
  checkCompiled(op.getStride(), "the stride", 1);
  const Operand list(op.getList(), "list");
  for (auto [axis, size] : llvm::enumerate(list.shape))
    checkExtent(size, "axis " + std::to_string(axis) + " of " + list.name);
}

void ShapeRules::check(ScoreGradOp op) {
  checkLike(op.getUpstream(), "upstream", "f32", tensorInfo(op.getScores()).shape);
  for (Value table : op.getTables())
    expectReal(table, "a table");
  builder.preferVectorised(op.getDQuery());
  builder.preferVectorised(op.getDKey());
}

} // namespace sparse_attn::ir

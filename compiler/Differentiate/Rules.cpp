#include "compiler/Differentiate/Rules.h"

#include "compiler/Differentiate/Pullback.h"
#include "dialect/SparseAttn/Selections.h"
#include "dialect/SparseAttn/Shapes.h"
#include "support/Error.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace sparse_attn::gradients {
namespace {

//===--- Softmaxes ---===//

/// If y is a linear function of the rows of x, and its only use, then `<x, dx> = <y, dy>`. So an
/// output at the end of such functions gives the delta, and the softmax's own need not be saved.
Value standInFor(Value out) {
  Value last = out;
  while (!ir::externalName(last)) {
    if (!last.hasOneUse() || last.use_begin()->getOperandNumber() != 0)
      return out;
    Operation *user = *last.user_begin();
    if (!isa<ir::RopeOp>(user) && (!isa<ir::GateOp>(user) || user->getNumOperands() > 2))
      return out;
    last = user->getResult(0);
  }
  return last;
}

/// Of an attend or a merge. Empty if no gradient arrives.
std::optional<SoftmaxGradient> softmaxGradient(Operation *op, Backward &backward) {
  if (auto whole = backward.wholeSoftmaxes.find(op); whole != backward.wholeSoftmaxes.end())
    return whole->second;
  const Value out = op->getResult(0), lse = op->getResult(1), standIn = standInFor(out);
  Value upstream = backward.gradientOf(out);
  const Value ofLse = backward.gradientOf(lse);
  if (!upstream && !ofLse)
    return std::nullopt;
  const Value ofStandIn = upstream ? backward.gradientOf(standIn)
                                   : backward.make<ir::ZerosOp>(backward.primal(standIn));
  return SoftmaxGradient{backward.primal(lse), upstream ? upstream : ofStandIn,
                         backward.make<ir::DeltaOp>(backward.primal(standIn), ofStandIn, ofLse)};
}

void deriveOp(ir::AttendOp op, Backward &backward) {
  const std::optional<SoftmaxGradient> given = softmaxGradient(op, backward);
  if (!given)
    return;
  const SmallVector<Value> tables = backward.primalsOf(backward.wantedTables(op.getScore()));
  const SmallVector<Type> types(3 + tables.size(), op.getOut().getType());
  for (auto [key, value, pattern] : ir::sourcesOf(op)) {
    auto gradient = backward.make<ir::AttendGradOp>(
        TypeRange(types), backward.primal(op.getQuery()), backward.primal(key),
        backward.primal(value), backward.primal(pattern), given->lse, given->upstream, given->delta,
        tables, op.getScaleAttr(), op.getValueDimAttr(), UnitAttr());
    backward.copyRegion(op.getScore(), gradient.getScore());
    backward.pullBack(op.getScore(), gradient);
    backward.addGradient(op.getQuery(), gradient.getDQuery());
    backward.addGradient(key, gradient.getDKey());
    if (value != key)
      backward.addGradient(value, gradient.getDValue());
  }
  if (const Value sinks = op.getSinks())
    backward.addGradient(
        sinks, backward.make<ir::SinksGradOp>(backward.primal(sinks), given->lse, given->delta));
}

void deriveOp(ir::MergeOp op, Backward &backward) {
  const std::optional<SoftmaxGradient> given = softmaxGradient(op, backward);
  if (!given)
    return;
  for (auto [out, lse] : llvm::zip(op.getOuts(), op.getLses())) {
    Operation *part = out.getDefiningOp();
    if (isa_and_nonnull<ir::AttendOp, ir::MergeOp>(part) && lse.getDefiningOp() == part &&
        out.hasOneUse() && lse.hasOneUse()) {
      backward.wholeSoftmaxes[part] = *given;
      continue;
    }
    auto gradient = backward.make<ir::MergeGradOp>(backward.primal(out), backward.primal(lse),
                                                   given->lse, given->upstream, given->delta);
    backward.addGradient(out, gradient.getDPart());
    backward.addGradient(lse, gradient.getDPartLse());
  }
}

//===--- Rows ---===//

void deriveOp(ir::GateOp op, Value upstream, Backward &backward) {
  const bool gated = op.getOuts().size() == 1 && ir::externalName(op.getResult());
  for (auto [out, logits] : llvm::zip(op.getOuts(), op.getLogits())) {
    auto gradient = backward.make<ir::GateGradOp>(backward.primal(gated ? op.getResult() : out),
                                                  backward.primal(logits), upstream, gated);
    backward.addGradient(out, gradient.getDPart());
    backward.addGradient(logits, gradient.getDLogits());
  }
}

void deriveOp(ir::PoolOp op, Value upstream, Backward &backward) {
  auto gradient = backward.make<ir::PoolGradOp>(
      op.getKindAttr(), backward.primal(op.getInput()), backward.primal(op.getGate()),
      backward.primal(op.getBias()), upstream, op.getStrideAttr(), op.getWindowAttr(),
      op.getSplitAttr());
  backward.addGradient(op.getInput(), gradient.getDInput());
  backward.addGradient(op.getGate(), gradient.getDGate());
  backward.addGradient(op.getBias(), gradient.getDBias());
}

void deriveOp(ir::RmsNormOp op, Value upstream, Backward &backward) {
  auto gradient = backward.make<ir::RmsNormGradOp>(backward.primal(op.getInput()),
                                                   backward.primal(op.getWeight()), upstream,
                                                   op.getOnePlusAttr(), op.getEpsAttr());
  backward.addGradient(op.getInput(), gradient.getDInput());
  backward.addGradient(op.getWeight(), gradient.getDWeight());
}

/// The transpose of a rotation is its inverse.
void deriveOp(ir::RopeOp op, Value upstream, Backward &backward) {
  ir::RopeOp gradient = backward.rotateLike(op, upstream);
  gradient.setInverse(!op.getInverse());
  backward.addGradient(op.getInput(), gradient);
}

//===--- Scores ---===//

void deriveOp(ir::ScoreOp op, Value upstream, Backward &backward) {
  const SmallVector<Value> tables = backward.primalsOf(backward.wantedTables(op.getActivation()));
  const SmallVector<Type> types(3 + tables.size(), op.getType());
  auto gradient = backward.make<ir::ScoreGradOp>(TypeRange(types), backward.primal(op), upstream,
                                                 ValueRange(tables));
  backward.pullBack(op.getActivation(), gradient);
  backward.addGradient(op.getQuery(), gradient.getDQuery());
  backward.addGradient(op.getKey(), gradient.getDKey());
  backward.addGradient(op.getWeights(), gradient.getDWeights());
}

/// Goes through the score at once: a sum with other gradients of the scores would exist whole.
void deriveOp(ir::KlDivergenceOp op, Value upstream, Backward &backward) {
  const Value slopes = backward.make<ir::KlDivergenceGradOp>(
      backward.primal(op.getTarget()), backward.primal(op.getScores()), upstream,
      backward.primal(op.getPattern()), op.getPoolMaxAttr(), ir::ExprAttr());
  deriveOp(op.getScores().getDefiningOp<ir::ScoreOp>(), slopes, backward);
}

} // namespace

SmallVector<Value> gradientSources(OpResult result) {
  Operation *op = result.getOwner();
  const bool isLse = result.getResultNumber() == 1;
  SmallVector<Value> sources;
  TypeSwitch<Operation *>(op)
      .Case([&](ir::AttendOp attend) {
        sources = {attend.getQuery(), attend.getSinks()};
        for (const ir::KeySource &source : ir::sourcesOf(attend))
          sources.append({source.key, isLse ? Value() : source.value});
      })
      .Case([&](ir::MergeOp merge) { sources = isLse ? merge.getLses() : op->getOperands(); })
      .Case([&](ir::KlDivergenceOp loss) { sources = {loss.getScores()}; })
      .Default([&](Operation *) { sources = op->getOperands(); });
  for (Region &region : op->getRegions())
    sources.append(tablesOf(region));
  llvm::erase_if(sources, [](Value source) { return !source || !isReal(source); });
  return sources;
}

void derive(Operation *op, Backward &backward) {
  if (llvm::none_of(op->getResults(), [&](Value result) { return backward.wants(result); }))
    return;
  backward.setCurrentOp(op);
  if (auto attend = dyn_cast<ir::AttendOp>(op))
    return deriveOp(attend, backward);
  if (auto merge = dyn_cast<ir::MergeOp>(op))
    return deriveOp(merge, backward);
  const Value upstream = backward.gradientOf(op->getResult(0));
  if (!upstream)
    return;
  TypeSwitch<Operation *>(op)
      .Case<ir::GateOp, ir::PoolOp, ir::RmsNormOp, ir::RopeOp, ir::ScoreOp, ir::KlDivergenceOp>(
          [&](auto known) { deriveOp(known, upstream, backward); })
      .Default([](Operation *other) {
        throw Failure(ErrorKind::Unsupported,
                      "'" + other->getName().stripDialect().str() + "' has no gradient");
      });
}

} // namespace sparse_attn::gradients

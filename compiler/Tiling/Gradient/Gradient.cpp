#include "compiler/Tiling/Gradient/Gradient.h"

#include "compiler/TilePasses.h"
#include "compiler/Tiling/Sums.h"
#include "dialect/SparseAttn/Shapes.h"

using namespace mlir;

namespace sparse_attn::tile {

GradientProblem::GradientProblem(ir::AttendGradOp op)
    : Problem(op), hasTables(!sumsOfTables(op).empty()),
      sharesRecord(op.getKey() == op.getValue()) {
  auto ifUsed = [](Value result) { return result.use_empty() ? Value() : result; };
  dQuery = ifUsed(op.getDQuery());
  dKey = ifUsed(op.getDKey());
  dValue = ifUsed(op.getDValue());
  auto widthOf = [](Value tensor) {
    int64_t channels = ir::tensorInfo(tensor).shape.back().constantInteger().value_or(1);
    return llvm::divideCeilSigned(channels, 32) * 32;
  };
  keyWidth = widthOf(op.getKey());
  valueWidth = widthOf(op.getValue());
}

void buildAttendGradient(Builder &b, ir::AttendGradOp op) {
  GradientProblem problem(op);
  auto ofQueries = op->getAttrOfType<ScheduleAttr>(scheduleAttrName);
  auto ofKeys = op->getAttrOfType<ScheduleAttr>(keyScheduleAttrName);
  SmallVector<Sums> sums = sumsOfTables(op);
  if (problem.listed || !ofKeys)
    for (Value gradient : {problem.dKey, problem.dValue})
      if (gradient)
        sums.emplace_back(gradient, Sums::By::Scatter);

  for (const Sums &sum : sums)
    sum.buildClear(b);
  if (problem.dQuery || problem.hasTables)
    buildQueryGradient(b, problem, ofQueries);
  if (ofKeys)
    (problem.listed ? buildScatter : buildKeyGradients)(b, problem, ofKeys);
  for (const Sums &sum : sums)
    sum.buildResult(b);
}

} // namespace sparse_attn::tile

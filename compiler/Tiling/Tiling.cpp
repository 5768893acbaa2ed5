#include "compiler/TilePasses.h"
#include "compiler/Tiling/Kernels.h"

using namespace mlir;

namespace sparse_attn::tile {
#define GEN_PASS_DEF_TILINGPASS
#include "compiler/TilePasses.h.inc"

namespace {

LogicalResult tileProgram(ir::ProgramOp program) {
  if (!program.getSpecializedAttr())
    return program.emitOpError("must pass sparse-attn-specialize first");
  Builder b(program.getLoc(), program);
  program->getParentOp()->setAttr(archAttrName, b.getStringAttr(program.specialization().arch));
  for (Operation &op : program->getRegion(0).front()) {
    b.setLoc(op.getLoc());
    if (auto merge = dyn_cast<ir::MergeOp>(op))
      buildMerge(b, merge);
    auto attend = dyn_cast<ir::AttendOp>(op);
    if (!attend)
      continue;
    auto schedule = attend->getAttrOfType<ScheduleAttr>(scheduleAttrName);
    if (!schedule || !attend.getPattern() ||
        !isa<ir::RangedOp, ir::ListedOp>(attend.getPattern().getDefiningOp()))
      return attend.emitOpError("must pass sparse-attn-choose-schedule first");
    buildAttention(b, attend, schedule);
  }
  program.erase();
  return success();
}

struct TilingPass : impl::TilingPassBase<TilingPass> {
  void runOnOperation() override {
    for (auto program : llvm::make_early_inc_range(getOperation().getOps<ir::ProgramOp>()))
      if (failed(tileProgram(program)))
        signalPassFailure();
  }
};

} // namespace
} // namespace sparse_attn::tile

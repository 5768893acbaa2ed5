#include "compiler/Schedules/GradientLoop.h"
#include "compiler/Schedules/Schedules.h"
#include "compiler/TilePasses.h"

using namespace mlir;

namespace sparse_attn::tile {
#define GEN_PASS_DEF_SCHEDULEPASS
#include "compiler/TilePasses.h.inc"

namespace {

LogicalResult applyToGradient(KernelOp kernel, LogicalResult (*apply)(GradientLoop &)) {
  std::optional<GradientLoop> gradient = GradientLoop::match(kernel);
  return gradient ? apply(*gradient) : failure();
}

LogicalResult applySchedule(KernelOp kernel) {
  if (!kernel.walk([](LoadOp) { return WalkResult::interrupt(); }).wasInterrupted())
    return success();
  ScheduleAttr schedule = kernel.getScheduleAttr();
  if (!schedule || (schedule.getKind() == ScheduleKind::Portable && schedule.getStages() == 1)) {
    applyPortable(kernel, std::nullopt);
    return success();
  }
  if (schedule.getKind() == ScheduleKind::Streaming)
    return applyStreaming(kernel);
  if (schedule.getKind() == ScheduleKind::GradientTiles)
    return applyToGradient(kernel, applyGradientTiles);
  if (schedule.getKind() == ScheduleKind::GradientFewRows)
    return applyToGradient(kernel, applyGradientFewRows);
  if (schedule.getKind() == ScheduleKind::GradientScatter)
    return applyToGradient(kernel, applyGradientScatter);
  std::optional<AttentionLoop> attention = AttentionLoop::match(kernel);
  if (!attention)
    return failure();
  if (schedule.getKind() == ScheduleKind::QueryMajor)
    return applyQueryMajor(*attention);
  if (schedule.getKind() == ScheduleKind::GatherPipeline)
    return applyGatherPipeline(*attention);
  if (schedule.getKind() == ScheduleKind::FewRows)
    return applyFewRows(*attention);
  if (!attention->values)
    return kernel.emitOpError("needs values of their own to be portable");
  applyPortable(kernel, attention);
  return success();
}

struct SchedulePass : impl::SchedulePassBase<SchedulePass> {
  void runOnOperation() override {
    for (KernelOp kernel : llvm::to_vector(getOperation().getOps<KernelOp>()))
      if (failed(applySchedule(kernel)))
        signalPassFailure();
  }
};

} // namespace
} // namespace sparse_attn::tile

// The streaming schedule, for a loop that multiplies each tile of keys by the item's queries and
// carries nothing. One thread feeds TMA. Two consumer warpgroups have 64 keys of each tile, and
// take turns, so that what one does with its products runs under the other's.
#include "compiler/Schedules/Parts.h"
#include "compiler/Schedules/Schedules.h"

#include <mlir/Transforms/RegionUtils.h>

using namespace mlir;

namespace sparse_attn::tile {
namespace {

class Streaming {
public:
  Streaming(KernelOp kernel, WorkOp work, scf::ForOp loop, MmaOp product)
      : kernel(kernel), work(work), loop(loop), product(product),
        keyLoad(product.getA().getDefiningOp<LoadOp>()),
        queryLoad(product.getB().getDefiningOp<LoadOp>()), b(kernel.getLoc(), kernel.getContext()) {
  }

  void build() {
    ScheduleAttr schedule = kernel.getScheduleAttr();
    int64_t groups = schedule.getKeys() / 64;
    startPersistentKernel(b, kernel, "streaming", (groups + 1) * warpsPerGroup);
    queries = Ring(b, schedule.getQueryStages(), shapeOf(queryLoad));
    keys = Ring(b, schedule.getStages(), shapeOf(keyLoad));
    turns = Turns(b, groups);
    RegisterSplit registers(groups);
    b.role("Consumers", groups * warpsPerGroup, registers.consumers, /*solo=*/false, [&] {
      turns.start(b);
      forEachItem([&](Slicer &item) { consume(item); });
    });
    b.role("Loads queries and keys", 1, registers.producers, /*solo=*/true, [&] {
      forEachItem([&](Slicer &item) {
        queries.send(b, item, queryLoad, Eviction::Normal);
        forEachStep(item, [&](Slicer &step) { keys.send(b, step, keyLoad, Eviction::Last); });
      });
    });
  }

private:
  void forEachItem(function_ref<void(Slicer &)> body) {
    b.work(Slicer(b, kernel)(work.getCount()), [&](Val index) {
      Slicer item(b, kernel);
      body(item.bind(work.getBody()->getArgument(0), index));
    });
  }

  void forEachStep(Slicer &item, function_ref<void(Slicer &)> body) {
    Values range = item(loop->getOperands());
    b.loop(b(range[0]), b(range[1]), b(range[2]), [&](Val index) {
      Slicer step = item;
      body(step.bind(loop.getInductionVar(), index));
    });
  }

  void consume(Slicer &item) {
    // What stays in registers over the loop, such as weights.
    visitUsedValuesDefinedAbove(loop.getRegion(), [&](OpOperand *use) {
      if (use->get().getDefiningOp<MapOp>())
        item(use->get());
    });
    Value querySlot = b.make<WaitOp>(queries.channel);
    forEachStep(item, [&](Slicer &step) {
      // Reads start before the waits, and are needed only after them.
      for (MapOp map : loop.getOps<MapOp>())
        if (map.getInputs().empty())
          step(map.getResults());
      Value slot = b.make<WaitOp>(keys.channel);
      turns.await(b);
      b.comment("Keys times queries");
      Value started = b.mma(b.view(keys.buffers, slot), b.view(queries.buffers, querySlot), {},
                            /*transposed=*/true, /*async=*/true);
      b.add<MmaCommitOp>();
      turns.pass(b);
      step.bind(product.getResult(), b.make<MmaWaitOp>(started, 0));
      b.add<ReleaseOp>(keys.channel, slot);
      b.comment("Results");
      for (Operation &op : loop.getBody()->without_terminator())
        if (!isMemoryEffectFree(&op))
          step.emit(&op);
    });
    b.add<ReleaseOp>(queries.channel, querySlot);
  }

  KernelOp kernel;
  WorkOp work;
  scf::ForOp loop;
  MmaOp product;
  LoadOp keyLoad;
  LoadOp queryLoad;
  Builder b;
  Ring queries;
  Ring keys;
  Turns turns;
};

} // namespace

LogicalResult applyStreaming(KernelOp kernel) {
  auto work = onlyOp<WorkOp>(kernel.getBody());
  auto loop = work ? onlyOp<scf::ForOp>(work.getBody()) : scf::ForOp();
  auto product = loop && loop.getNumResults() == 0 ? onlyOp<MmaOp>(loop.getBody()) : MmaOp();
  auto isPlainLoad = [](Value operand) {
    auto load = operand.getDefiningOp<LoadOp>();
    return load && !load.getGather();
  };
  if (!product || product.getAddend() || !product.getTransposed() || !isPlainLoad(product.getA()) ||
      !isPlainLoad(product.getB()) || loop->isAncestor(product.getB().getDefiningOp()))
    return kernel.emitOpError("needs one tile.work with one loop, which carries nothing and "
                              "multiplies a loaded tile by one loaded before it, to be streaming");
  Streaming(kernel, work, loop, product).build();
  kernel.erase();
  return success();
}

} // namespace sparse_attn::tile

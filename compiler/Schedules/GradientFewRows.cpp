// The few-rows schedule for the gradient of queries: as in FewRows.cpp, small blocks in which one
// role keeps rings of gathered rows full, and another multiplies with mma.sync.
#include "compiler/Schedules/GradientLoop.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

class GradientFewRows {
public:
  explicit GradientFewRows(GradientLoop &g)
      : g(g), schedule(g.kernel.getScheduleAttr()), b(g.kernel.getLoc(), g.kernel.getContext()),
        list(g.streamed.front().getDefiningOp<LoadOp>().getGather()) {}

  void build() {
    int64_t warps = schedule.getRows() / warpRows;
    startPersistentKernel(b, g.kernel, "few-rows", 2 * warps, schedule.getOccupancy());
    for (LoadOp load : g.held)
      rings[load] = Ring(b, schedule.getQueryStages(), shapeOf(load));
    for (Value tile : g.streamed)
      rings[tile] = Ring(b, schedule.getStages(), shapeOf(tile));
    b.role("Gradient", warps, /*registers=*/0, /*solo=*/false,
           [&] { g.forEachItem(b, [&](Slicer &item) { consume(item); }); });
    b.role("Gather", warps, /*registers=*/0, /*solo=*/false, [&] {
      g.forEachItem(b, [&](Slicer &item) { gather(item); });
      b.add<CopyWaitOp>();
    });
  }

private:
  void gather(Slicer &item) {
    forEachList(b, item, g.loop, list, [&](Slicer &step, Val index) {
      for (Value tile : g.streamed)
        rings[tile].copy(b, step, tile.getDefiningOp<LoadOp>());
      b.when(equal(index, 0), [&] {
        for (LoadOp load : g.held)
          rings[load].copy(b, step, load);
      });
    });
  }

  void receive(Slicer &slicer, Value tile) {
    slots[tile] = b.make<WaitOp>(rings[tile].channel);
    GradientLoop::place(b, slicer, tile, rings[tile].buffers, slots[tile]);
  }
  void release(Value tile) { b.add<ReleaseOp>(rings[tile].channel, slots[tile]); }

  void consume(Slicer &item) {
    for (LoadOp load : g.held)
      receive(item, load);
    SmallVector<MmaOp> all = g.products;
    all.append(g.sums);
    g.run(b, item, [&](Slicer &step, Val isLast) {
      // The read starts before the wait, and is needed only for the mask.
      step(list);
      for (auto [i, mma] : llvm::enumerate(all)) {
        Value tile = GradientLoop::wholeOf(mma.getB());
        auto readsTile = [&](MmaOp other) { return GradientLoop::wholeOf(other.getB()) == tile; };
        if (llvm::none_of(ArrayRef(all).take_front(i), readsTile))
          receive(step, tile);
        step(mma.getResult());
        if (llvm::none_of(ArrayRef(all).drop_front(i + 1), readsTile))
          release(tile);
        if (mma != g.products.back())
          continue;
        b.when(isLast, [&] {
          for (LoadOp load : g.held)
            release(load);
        });
        for (Operation *op : g.elementwise())
          step(op->getResult(0));
      }
    });
  }

  GradientLoop &g;
  ScheduleAttr schedule;
  Builder b;
  Value list;
  /// By the tile that they hold.
  DenseMap<Value, Ring> rings;
  DenseMap<Value, Value> slots;
};

} // namespace

LogicalResult applyGradientFewRows(GradientLoop &gradient) {
  auto listOf = [](Value tile) {
    auto load = tile.getDefiningOp<LoadOp>();
    return load ? Value(load.getGather()) : Value();
  };
  if (!listOf(gradient.streamed.front()) ||
      !llvm::all_equal(llvm::map_range(gradient.streamed, listOf)))
    return gradient.kernel.emitOpError("needs tiles that one list gathers to be few-rows");
  GradientFewRows(gradient).build();
  gradient.kernel.erase();
  return success();
}

} // namespace sparse_attn::tile

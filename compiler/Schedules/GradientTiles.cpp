// The schedule for the gradients of ranges, on either side. Single threads feed TMA: one takes work
// items from a counter and loads what they hold, and one streams the tiles of each step. If a step
// has values for each of its columns, a warp reads those.
//
// A consumer warpgroup has 64 rows. It issues both products, takes the exponentials of the first
// under the second, and issues each sum as soon as it has the terms. Two warpgroups fill each
// other's gaps; making them take turns is slower.
#include "compiler/Schedules/GradientLoop.h"
#include "compiler/Schedules/Tickets.h"

#include <mlir/Transforms/RegionUtils.h>

using namespace mlir;

namespace sparse_attn::tile {
namespace {

bool reads(Operation *op, Value value) {
  return llvm::any_of(value.getUsers(), [&](Operation *user) { return op->isAncestor(user); });
}

class GradientTiles {
public:
  explicit GradientTiles(GradientLoop &g)
      : g(g), schedule(g.kernel.getScheduleAttr()), b(g.kernel.getLoc(), g.kernel.getContext()),
        groups(shapeOf(g.products.front()).rows / 64) {
    for (MapOp map : g.loop.getOps<MapOp>())
      if (map.getInputs().empty() && map.getNumResults() == 1 &&
          cast<ShapedType>(map.getType(0)).getShape().front() == 1)
        columnValues.push_back(map);
  }

  void build() {
    int64_t occupancy = schedule.getOccupancy();
    startPersistentKernel(b, g.kernel, "in tiles", (groups + 1) * warpsPerGroup, occupancy);
    tickets = Tickets(b, g.kernel, g.work);
    held = SharedRing(b, schedule.getQueryStages(), g.held);
    streamed = SharedRing(b, schedule.getStages(), g.streamed);
    for (MapOp map : columnValues)
      columnBuffers.push_back(
          b.alloc(columnSlots, {shapeOf(map.getResult(0)).columns, 1, b.getI32Type()}));
    if (!columnValues.empty())
      columnRing = b.make<ChannelOp>(columnSlots, IntegerAttr(), IntegerAttr(), IntegerAttr());

    auto [few, many] = RegisterSplit(groups, schedule.getTight(), occupancy);
    b.role("Consumers", groups * warpsPerGroup, many, /*solo=*/false,
           [&] { tickets.forEach(b, /*isSolo=*/false, [&](Val item) { consume(item); }); });
    b.role("Takes work items and loads their rows", 1, few, /*solo=*/true, [&] {
      tickets.deal(b, [&](Val index) {
        Slicer item = g.atItem(b, index);
        held.send(b, item, Eviction::First);
      });
    });
    b.role("Streams tiles", 1, few, /*solo=*/true, [&] {
      forEachStep(/*isSolo=*/true, 1, [&](Slicer &item, Val number) {
        Slicer step = g.atStep(item, number);
        streamed.send(b, step, Eviction::Normal);
      });
    });
    if (columnValues.empty())
      return;
    // A read takes longer than a step, so those of several steps are in flight together.
    int64_t columns = shapeOf(columnValues.front().getResult(0)).columns;
    int64_t steps = std::clamp<int64_t>(4 * warpSize / columns, 1, 2);
    b.role("Reads the values of columns", 1, few, /*solo=*/false, [&] {
      forEachStep(/*isSolo=*/false, steps,
                  [&](Slicer &item, Val first) { sendColumnValues(item, first, steps, columns); });
    });
  }

private:
  static constexpr int64_t columnSlots = 4;

  void forEachStep(bool isSolo, int64_t stride, function_ref<void(Slicer &, Val)> body) {
    tickets.forEach(b, isSolo, [&](Val index) {
      Slicer item = g.atItem(b, index);
      visitUsedValuesDefinedAbove(g.loop.getRegion(), [&](OpOperand *use) {
        if (use->get().getType().isIntOrFloat())
          item(use->get());
      });
      b.loop(b.i32(0), item(g.loop.getUpperBound()), b.i32(stride),
             [&](Val number) { body(item, number); });
    });
  }

  /// A lane evaluates every 32nd column.
  void sendColumnValues(Slicer &item, Val firstStep, int64_t steps, int64_t columns) {
    Val lane = b.id(Id::Thread);
    Val count = item(g.loop.getUpperBound());
    Vals words;
    for (int64_t i = 0; i < steps; ++i) {
      Slicer step = g.atStep(item, minimum(firstStep + i, count - 1));
      for (MapOp map : columnValues)
        for (int64_t first = 0; first < columns; first += warpSize) {
          Slicer column =
              Slicer(step).bind(map.getBody()->getArguments(), Values{b.i32(0), lane + first});
          words.push_back(b.make<arith::BitcastOp>(b.getI32Type(),
                                                   column(map.getBody()->back().getOperand(0))));
        }
    }
    ArrayRef<Val> left = words;
    for (int64_t i = 0; i < steps; ++i)
      b.when(firstStep + i < count, [&] {
        Value slot = b.make<AcquireOp>(columnRing);
        for (Value buffers : columnBuffers)
          for (int64_t first = 0; first < columns; first += warpSize)
            b.add<PutWordsOp>(left.consume_front(), b.view(buffers, slot), lane + first,
                              first + warpSize <= columns ? b.i1(true) : lane < columns - first);
        b.add<CommitOp>(columnRing, slot, /*stores=*/true);
      });
  }

  void consume(Val index) {
    Slicer item = g.atItem(b, index);
    held.receive(b, item);
    g.run(b, item, [&](Slicer &step, Val isLast) {
      streamed.receive(b, step);
      b.comment("Products");
      for (MmaOp product : g.products)
        issue(step, product);
      b.comment("Weights, their gradients and the sums");
      differentiate(step, isLast);
      if (columnRing)
        b.add<ReleaseOp>(columnRing, columnSlot);
      for (Value sum : g.loop.getYieldedValues())
        step.bind(sum, b.make<MmaWaitOp>(step(sum), 0));
      streamed.release(b);
      inFlight.clear();
    });
  }

  void issue(Slicer &step, MmaOp mma) {
    step.bind(mma.getResult(), b.mma(step(mma.getA()), step(mma.getB()), step(mma.getAddend()),
                                     mma.getTransposed(), /*async=*/true));
    b.add<MmaCommitOp>();
    inFlight.push_back(mma);
  }

  /// Waits for each product just before its first use.
  void differentiate(Slicer &step, Val isLast) {
    ArrayRef<MmaOp> products = g.products;
    Value latest;
    auto awaitNext = [&] {
      if (latest)
        b.add<FinishOp>(latest);
      Value product = MmaOp(products.consume_front()).getResult();
      inFlight.erase(inFlight.begin());
      step.bind(product, b.make<MmaWaitOp>(step(product), inFlight.size()));
      if (products.empty())
        b.when(isLast, [&] { held.release(b); });
    };
    for (Operation *op : g.elementwise()) {
      Value tile = op->getResult(0);
      if (size_t i = llvm::find(columnValues, dyn_cast<MapOp>(op)) - columnValues.begin();
          i < columnValues.size()) {
        if (i == 0)
          columnSlot = b.make<WaitOp>(columnRing);
        // A sum in flight hides this read, and holds the registers that an earlier one would need.
        if (!products.empty() && inFlight.size() > products.size())
          awaitNext();
        step.bind(tile, b.make<GetOp>(tile.getType(), b.view(columnBuffers[i], columnSlot)));
        continue;
      }
      while (llvm::any_of(products, [&](MmaOp product) { return reads(op, product.getResult()); }))
        awaitNext();
      latest = step(tile);
      for (MmaOp sum : g.sums)
        if (sum.getA() == tile) {
          issue(step, sum);
          latest = {};
        }
    }
    while (!products.empty())
      awaitNext();
  }

  GradientLoop &g;
  ScheduleAttr schedule;
  Builder b;
  int64_t groups;
  /// The maps that make one row from nothing.
  SmallVector<MapOp> columnValues;
  Values columnBuffers;
  Value columnRing;
  Value columnSlot;
  Tickets tickets;
  /// A group each, oldest first.
  SmallVector<MmaOp> inFlight;
  SharedRing held;
  SharedRing streamed;
};

} // namespace

LogicalResult applyGradientTiles(GradientLoop &gradient) {
  int64_t rows = shapeOf(gradient.products.front()).rows;
  if (rows != 64 && rows != 128)
    return gradient.kernel.emitOpError("needs 64 or 128 rows");
  GradientTiles(gradient).build();
  gradient.kernel.erase();
  return success();
}

} // namespace sparse_attn::tile

// The schedule for the gradients of ranges, on either side. Single threads feed TMA: one takes work
// items from a counter and loads what they hold, and one streams each of a step's tiles. If a step
// has values for each of its columns, a warp reads those.
//
// A consumer warpgroup has 64 rows. It issues both products, takes the exponentials of the first
// under the second, and issues the sums. Two warpgroups take turns at each of those two batches, so
// the arithmetic of one runs under the products of the other.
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
    for (LoadOp load : g.held)
      rings[load] = Ring(b, schedule.getQueryStages(), shapeOf(load));
    for (Value tile : g.streamed)
      rings[tile] = Ring(b, schedule.getStages(), shapeOf(tile));
    int64_t ahead = schedule.getStages() + 1;
    for (MapOp map : columnValues)
      columnBuffers.push_back(
          b.alloc(ahead, {shapeOf(map.getResult(0)).columns, 1, b.getI32Type()}));
    if (!columnValues.empty())
      columnRing = b.make<ChannelOp>(ahead, IntegerAttr(), IntegerAttr(), IntegerAttr());
    if (groups > 1 && !getenv("X_NOTURNS"))
      turns.emplace(b, groups);

    auto [few, many] = RegisterSplit(groups, schedule.getTight(), occupancy);
    b.role("Consumers", groups * warpsPerGroup, many, /*solo=*/false, [&] {
      if (turns)
        turns->start(b);
      tickets.forEach(b, /*isSolo=*/false, [&](Val item) { consume(item); });
    });
    b.role("Takes work items and loads their rows", 1, few, /*solo=*/true, [&] {
      tickets.deal(b, [&](Val index) {
        Slicer item = g.atItem(b, index);
        for (LoadOp load : g.held)
          rings[load].send(b, item, load, Eviction::First);
      });
    });
    for (Value tile : g.streamed)
      b.role("Streams tiles", 1, few, /*solo=*/true, [&] {
        forEachStep(/*isSolo=*/true, [&](Slicer &step) {
          rings[tile].send(b, step, GradientLoop::partsOf(tile), Eviction::Normal);
        });
      });
    if (!columnValues.empty())
      b.role("Reads the values of columns", 1, few, /*solo=*/false,
             [&] { forEachStep(/*isSolo=*/false, [&](Slicer &step) { sendColumnValues(step); }); });
  }

private:
  void forEachStep(bool isSolo, function_ref<void(Slicer &)> body) {
    tickets.forEach(b, isSolo, [&](Val index) {
      Slicer item = g.atItem(b, index);
      visitUsedValuesDefinedAbove(g.loop.getRegion(), [&](OpOperand *use) {
        if (use->get().getType().isIntOrFloat())
          item(use->get());
      });
      b.loop(b.i32(0), item(g.loop.getUpperBound()), b.i32(1), [&](Val number) {
        Slicer step = g.atStep(item, number);
        body(step);
      });
    });
  }

  /// A lane evaluates every 32nd column. All reads start before the first wait.
  void sendColumnValues(Slicer &step) {
    int64_t columns = shapeOf(columnValues.front().getResult(0)).columns;
    Val lane = b.id(Id::Thread);
    SmallVector<Vals> words;
    for (MapOp map : columnValues) {
      words.emplace_back();
      for (int64_t first = 0; first < columns; first += warpSize) {
        Slicer column = step;
        column.bind(map.getBody()->getArguments(), Values{b.i32(0), lane + first});
        words.back().push_back(
            b.make<arith::BitcastOp>(b.getI32Type(), column(map.getBody()->back().getOperand(0))));
      }
    }
    Value slot = b.make<AcquireOp>(columnRing);
    for (auto [buffers, own] : llvm::zip_equal(columnBuffers, words))
      for (auto [i, word] : llvm::enumerate(own)) {
        Val column = lane + i * warpSize;
        b.add<PutWordsOp>(word, b.view(buffers, slot), column, column < columns);
      }
    b.add<CommitOp>(columnRing, slot, /*stores=*/true);
  }

  void receive(Slicer &slicer, Value tile) {
    slots[tile] = b.make<WaitOp>(rings[tile].channel);
    GradientLoop::place(b, slicer, tile, rings[tile].buffers, slots[tile]);
  }
  void release(Value tile) { b.add<ReleaseOp>(rings[tile].channel, slots[tile]); }

  void consume(Val index) {
    Slicer item = g.atItem(b, index);
    for (LoadOp load : g.held) {
      receive(item, load);
      if (schedule.getResident() > 0) {
        item.bind(load.getResult(), b.get(item(load.getResult())));
        release(load);
      }
    }
    g.run(b, item, [&](Slicer &step, Val isLast) {
      differentiate(step, issueProducts(step), isLast);
      accumulate(step);
    });
  }

  /// Issues a batch, in this warpgroup's turn.
  void inTurn(function_ref<void()> issue) {
    if (turns)
      turns->await(b);
    issue();
    if (turns)
      turns->pass(b);
  }

  Values issueProducts(Slicer &step) {
    for (Value tile : g.streamed)
      receive(step, tile);
    Values issued;
    inTurn([&] {
      b.comment("Products");
      for (MmaOp product : g.products) {
        issued.push_back(b.mma(step(product.getA()), step(product.getB()), {}, /*transposed=*/true,
                               /*async=*/true));
        b.add<MmaCommitOp>();
      }
    });
    return issued;
  }

  bool isSummed(Value tile) {
    return llvm::any_of(g.sums,
                        [&](MmaOp sum) { return GradientLoop::wholeOf(sum.getB()) == tile; });
  }

  /// Waits for each product just before its first use.
  void differentiate(Slicer &step, ValueRange issued, Val isLast) {
    b.comment("Weights and their gradients");
    size_t done = 0;
    Value latest;
    auto awaitNext = [&] {
      if (latest)
        b.add<FinishOp>(latest);
      step.bind(g.products[done].getResult(),
                b.make<MmaWaitOp>(issued[done], issued.size() - done - 1));
      if (++done < issued.size())
        return;
      for (Value tile : g.streamed)
        if (!isSummed(tile))
          release(tile);
      if (schedule.getResident() == 0)
        b.when(isLast, [&] {
          for (LoadOp load : g.held)
            release(load);
        });
    };
    for (Operation *op : g.elementwise()) {
      if (size_t i = llvm::find(columnValues, dyn_cast<MapOp>(op)) - columnValues.begin();
          i < columnValues.size()) {
        if (i == 0)
          slots[columnRing] = b.make<WaitOp>(columnRing);
        Value row = op->getResult(0);
        step.bind(row, b.make<GetOp>(row.getType(), b.view(columnBuffers[i], slots[columnRing])));
        continue;
      }
      while (llvm::any_of(ArrayRef(g.products).drop_front(done),
                          [&](MmaOp product) { return reads(op, product.getResult()); }))
        awaitNext();
      latest = step(op->getResult(0));
    }
    while (done < issued.size())
      awaitNext();
  }

  void accumulate(Slicer &step) {
    // Otherwise ptxas computes the terms during the turn.
    if (turns && !g.sums.empty() && !getenv("X_NOFINISH"))
      b.add<FinishOp>(
          llvm::map_to_vector(g.sums, [&](MmaOp sum) { return Value(step(sum.getA())); }));
    if (!g.sums.empty())
      inTurn([&] {
        b.comment("Sums");
        for (MmaOp sum : g.sums)
          step.bind(sum.getResult(),
                    b.mma(step(sum.getA()), step(sum.getB()), step(sum.getAddend()),
                          /*transposed=*/false, /*async=*/true));
        b.add<MmaCommitOp>();
      });
    if (columnRing)
      b.add<ReleaseOp>(columnRing, slots[columnRing]);
    for (Value sum : g.loop.getYieldedValues())
      step.bind(sum, b.make<MmaWaitOp>(step(sum), 0));
    for (Value tile : g.streamed)
      if (isSummed(tile))
        release(tile);
  }

  GradientLoop &g;
  ScheduleAttr schedule;
  Builder b;
  int64_t groups;
  /// The maps that make one row from nothing.
  SmallVector<MapOp> columnValues;
  Values columnBuffers;
  Value columnRing;
  Tickets tickets;
  std::optional<Turns> turns;
  /// By the tile that they hold.
  DenseMap<Value, Ring> rings;
  DenseMap<Value, Value> slots;
};

} // namespace

LogicalResult applyGradientTiles(GradientLoop &gradient) {
  int64_t rows = shapeOf(gradient.products.front()).rows;
  if ((rows != 64 && rows != 128) || gradient.streamed.size() > 2)
    return gradient.kernel.emitOpError("needs 64 or 128 rows, and at most two tiles in a step");
  GradientTiles(gradient).build();
  gradient.kernel.erase();
  return success();
}

} // namespace sparse_attn::tile

// The portable schedule: all warps copy, wait and multiply together. It changes a kernel in place.
#include "compiler/Schedules/Schedules.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

/// Also tells that every warp has finished with the buffers that it read before.
void awaitCopies(Builder &b) {
  b.add<CopyWaitOp>();
  b.add<SyncOp>();
}

bool isAddressing(Operation *op) {
  return isa<TensorOp, ScalarOp>(op) || isa<arith::ArithDialect>(op->getDialect());
}

/// The values arrive under the scores, and the next keys under the product with the values.
void overlapCopies(Builder &b, AttentionLoop &a, const DenseMap<Operation *, Value> &buffers) {
  auto copy = [&](LoadOp load, Value step) {
    a.atStep(Slicer(b, a.loop), step).copy(load, buffers.lookup(load), Eviction::Normal);
  };
  Val step = b(a.loop.getInductionVar());
  b.setInsertionPoint(a.loop);
  b.add<SyncOp>();
  copy(a.queries, step);
  copy(a.keys, a.loop.getLowerBound());

  b.setInsertionPoint(a.scores);
  awaitCopies(b);
  copy(a.values, step);
  b.comment("Scores and softmax");

  b.setInsertionPoint(a.accumulate);
  awaitCopies(b);
  Val next = step + 1;
  b.when(next < b(a.loop.getUpperBound()), [&] { copy(a.keys, next); });
  b.comment("Weights times values");
}

} // namespace

void applyPortable(KernelOp kernel, std::optional<AttentionLoop> prefetched) {
  Builder b(kernel.getLoc(), kernel.getContext());
  // In latent attention one load may be both keys and values, which are in flight at different
  // times.
  if (prefetched && prefetched->values == prefetched->keys) {
    b.setInsertionPoint(prefetched->accumulate);
    prefetched->values = cast<LoadOp>(b.clone(*prefetched->keys));
    prefetched->accumulate.getBMutable().assign(prefetched->values);
  }
  SmallVector<LoadOp> loads;
  kernel.walk([&](LoadOp load) { loads.push_back(load); });
  DenseMap<Operation *, Value> buffers;
  b.setInsertionPointToStart(kernel.getBody());
  for (LoadOp load : loads)
    buffers[load] = b.alloc(1, shapeOf(load));

  if (prefetched)
    overlapCopies(b, *prefetched, buffers);
  auto copiesInPlace = [&](Operation *op) {
    return isa<LoadOp>(op) &&
           (!prefetched ||
            !llvm::is_contained({prefetched->queries, prefetched->keys, prefetched->values}, op));
  };
  bool joinsLast = false;
  for (LoadOp load : loads) {
    Value buffer = buffers.lookup(load);
    if (copiesInPlace(load)) {
      b.setInsertionPoint(load);
      if (!joinsLast)
        b.add<SyncOp>();
      Slicer(b, load).copy(load, buffer, Eviction::Normal);
      // Loads with only addresses between them are in flight together.
      Operation *next = load->getNextNode();
      while (next && isAddressing(next))
        next = next->getNextNode();
      joinsLast = next && copiesInPlace(next);
      if (!joinsLast)
        awaitCopies(b);
    }
    for (OpOperand &use : llvm::make_early_inc_range(load->getUses())) {
      b.setInsertionPoint(use.getOwner());
      if (auto slice = dyn_cast<SliceOp>(use.getOwner())) {
        slice.replaceAllUsesWith(b.view(buffer, b.i32(0), static_cast<int64_t>(slice.getFirst()),
                                        shapeOf(slice).columns));
        slice.erase();
        continue;
      }
      bool readsBuffers = isa<MmaOp>(use.getOwner()) && use.getOperandNumber() < 2;
      use.set(readsBuffers ? buffer : b.get(buffer));
    }
    load.erase();
  }
  if (kernel.getScheduleAttr())
    kernel.setTitle((kernel.getTitle() + ", portable").str());
}

} // namespace sparse_attn::tile

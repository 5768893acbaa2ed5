#include "compiler/Schedules/AttentionLoop.h"

#include "compiler/Schedules/Parts.h"

using namespace mlir;

namespace sparse_attn::tile {

std::optional<AttentionLoop> AttentionLoop::match(KernelOp kernel) {
  auto missing = [&](StringRef what) {
    kernel.emitOpError("cannot take its schedule without ") << what;
    return std::nullopt;
  };
  AttentionLoop a;
  a.kernel = kernel;
  a.work = onlyOp<WorkOp>(kernel.getBody());
  if (!a.work)
    return missing("one tile.work");
  for (auto loop : a.work.getOps<scf::ForOp>())
    if (loop.getNumResults() > 0)
      if (auto product = loop.getYieldedValues().front().getDefiningOp<MmaOp>();
          product && product->getParentOp() == loop) {
        a.loop = loop;
        a.accumulate = product;
      }
  if (!a.loop || !a.accumulate.getAddend())
    return missing("a loop whose first carried value accumulates a product");

  a.rescale = a.accumulate.getAddend().getDefiningOp<ScaleRowsOp>();
  if (a.loop.getResult(0).hasOneUse())
    a.normalise = dyn_cast<ScaleRowsOp>(*a.loop.getResult(0).user_begin());
  if (!a.rescale || !a.normalise)
    return missing("a tile.scale_rows of the output in the loop, and one after it");

  a.scores = *a.loop.getOps<MmaOp>().begin();
  a.queries = a.scores.getA().getDefiningOp<LoadOp>();
  a.keys = a.scores.getB().getDefiningOp<LoadOp>();
  a.values = a.accumulate.getB().getDefiningOp<LoadOp>();
  auto slice = a.accumulate.getB().getDefiningOp<SliceOp>();
  if (!a.queries || !a.keys || a.loop->isAncestor(a.queries) ||
      !(a.values || (slice && slice.getInput() == a.keys.getResult())))
    return missing("loaded queries, keys and values as the operands of its products");
  llvm::append_range(a.stores, a.work.getOps<StoreOp>());
  return a;
}

Slicer AttentionLoop::atItem(Builder &b, Value item) {
  return Slicer(b, kernel).bind(work.getBody()->getArgument(0), item);
}

void AttentionLoop::forEachItem(Builder &b, function_ref<void(Slicer &)> body) {
  b.work(items(b), [&](Val index) {
    Slicer item = atItem(b, index);
    body(item);
  });
}

Slicer AttentionLoop::atStep(Slicer item, Value step) {
  return item.bind(loop.getInductionVar(), step);
}

} // namespace sparse_attn::tile

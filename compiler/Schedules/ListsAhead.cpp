#include "compiler/Schedules/ListsAhead.h"

using namespace mlir;

namespace sparse_attn::tile {

ListsAhead::ListsAhead(Builder &b, const Slicer &item, scf::ForOp loop, Value list, int64_t held)
    : b(b), item(item), count(b.uniform(this->item(loop.getUpperBound()))),
      counter(loop.getInductionVar()), list(list) {
  if (auto map = list.getDefiningOp<MapOp>(); map && map.getInputs().size() == 1)
    source = map.getInputs().front();
  for (int64_t i = 0; i < held; ++i)
    lists.push_back(at(b.i32(i))(list));
}

void ListsAhead::forEachStep(function_ref<void(Val, MutableArrayRef<Slicer>)> body) {
  int64_t held = std::ssize(lists);
  auto addSource = [&](Values &carried, Val step) {
    if (source)
      carried.push_back(at(step)(source));
  };
  Values initial = lists;
  addSource(initial, b.i32(held));
  b.loop(b.i32(0), count, b.i32(1), initial, [&](Val index, Vals carried) {
    Slicer last = at(index + held);
    if (source)
      last.bind(source, carried.pop_back_val());
    carried.push_back(last(list));
    Values next(ArrayRef(carried).drop_front());
    addSource(next, index + (held + 1));
    SmallVector<Slicer> slicers;
    for (auto [i, own] : llvm::enumerate(carried))
      slicers.push_back(at(index + i).bind(list, own));
    body(index, slicers);
    return next;
  });
}

} // namespace sparse_attn::tile

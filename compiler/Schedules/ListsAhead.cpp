#include "compiler/Schedules/ListsAhead.h"

#include <array>

using namespace mlir;

namespace sparse_attn::tile {

ListsAhead::ListsAhead(Builder &b, const Slicer &item, scf::ForOp loop, Value list)
    : b(b), item(item), count(b.uniform(this->item(loop.getUpperBound()))),
      counter(loop.getInductionVar()), list(list) {
  if (auto map = list.getDefiningOp<MapOp>(); map && map.getInputs().size() == 1)
    source = map.getInputs().front();
  firstList = at(b.i32(0))(list);
}

void ListsAhead::forEachStep(function_ref<void(Val, MutableArrayRef<Slicer>)> body) {
  // A step's list, and the source of the next one's.
  auto state = [&](Value own, Val next) {
    return source ? Values{own, at(next)(source)} : Values{own};
  };
  b.loop(b.i32(0), count, b.i32(1), state(firstList, b.i32(1)), [&](Val index, Vals carried) {
    std::array steps{at(index).bind(list, carried[0]), at(index + 1)};
    if (source)
      steps[1].bind(source, carried[1]);
    Value nextList = steps[1](list);
    Values next = state(nextList, index + 2);
    body(index, steps);
    return next;
  });
}

} // namespace sparse_attn::tile

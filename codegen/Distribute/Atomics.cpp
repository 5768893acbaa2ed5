// Atomic sums in global memory.
#include "codegen/Distribute/Box.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

void lower(Thread &t, AddOp op) {
  Access to = Box::elementAt(t, op.getTensor(), op.getIndices());
  t.call("red_global", {}, {to.address, to.ok & t[op.getCondition()], t[op.getValue()]});
}

void lower(Thread &t, ScatterOp op) {
  Box box(t, op);
  Fragment fragment(op.getValue());
  Val thread = t.threadId();
  Val column = t.warpOrigin(fragment, thread).second + thread % 4 * 4;
  t.unrolled(2, [&](Val half) {
    Val row = t.origin(fragment, thread).first + half * 8;
    Val entry = t.shuffle(t.extract(t[op.getGather()], 0), row % t.listSpan(box.rows()));
    Access start = box.rowAt(entry, column, /*gathered=*/true);
    t.unrolled(fragment.width / 16, [&](Val run) {
      Access to = box.along(start, column, run * 16);
      Values inputs{to.address, to.ok};
      for (int64_t i : {0, 1, 4, 5})
        inputs.push_back(t.extract(t[op.getValue()], run * 8 + half * 2 + i));
      t.call("red_global_quad", {}, inputs);
    });
  });
}

} // namespace

bool lowerAtomics(Thread &t, Operation *op) {
  return dispatch<AddOp, ScatterOp>(op, [&](auto typed) { lower(t, typed); });
}

} // namespace sparse_attn::tile

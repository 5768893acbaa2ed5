// Words of global and shared memory, and sums over the lanes of a warp.
#include "codegen/Distribute/Box.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

constexpr int64_t wordBytes = 4;
constexpr int64_t quadWords = pieceBytes / wordBytes;

template <typename Op>
Val wordAddress(Thread &t, Op op) {
  return t.place(op.getBuffer()).base + t[op.getIndex()] * wordBytes;
}

void mapElements(Thread &t, ValueRange results, Val array) {
  for (auto [i, result] : llvm::enumerate(results))
    t.mapping.map(result, Value(t.extract(array, static_cast<int64_t>(i))));
}

void lower(Thread &t, ReadQuadOp op) {
  Val quad = t.array(quadWords, t.getF32Type());
  t.call("ld_global_quad", {}, {quad, Box::elementAt(t, op.getTensor(), op.getIndices()).address});
  mapElements(t, op.getResults(), quad);
}

void lower(Thread &t, SkewOp op) {
  Val address = Box::elementAt(t, op.getTensor(), op.getIndices()).address;
  t.mapping.map(op.getResult(), Value((address % slabBytes).word() / wordBytes));
}

void lower(Thread &t, GetWordsOp op) {
  if (op.getWords().size() == 1) {
    t.mapping.map(op.getResult(0),
                  Value(t.call(t.getI32Type(), "ld_shared", {}, wordAddress(t, op))));
    return;
  }
  Val quad = t.array(quadWords, t.getI32Type());
  t.call("ld_shared_quad", {}, {quad, wordAddress(t, op)});
  mapElements(t, op.getWords(), quad);
}

void lower(Thread &t, PutWordsOp op) {
  Values inputs{wordAddress(t, op), t[op.getCondition()]};
  for (Value word : op.getWords())
    inputs.push_back(t[word]);
  t.call(op.getWords().size() == 1 ? "st_shared_word" : "st_shared_quad", {}, inputs);
}

void lower(Thread &t, AddWordOp op) {
  Val address = wordAddress(t, op);
  Val ok = t[op.getCondition()];
  Val value = t[op.getValue()];
  if (!op.use_empty())
    t.mapping.map(op.getResult(),
                  Value(t.call(t.getI32Type(), "atom_shared", {}, {address, ok, value})));
  else
    t.call("red_shared", {}, {address, ok, value});
}

Val scan(Thread &t, Val value) { return t.call(value.getType(), "scan_lanes", {}, value); }

void lower(Thread &t, ScanLanesOp op) {
  t.mapping.map(op.getResult(), Value(scan(t, t[op.getValue()])));
}

void lower(Thread &t, ReduceLanesOp op) {
  Val value = t[op.getValue()];
  StringRef callee = op.getCombiner() == Combiner::Sum ? "sum_lanes" : "max_lanes";
  t.mapping.map(op.getResult(), Value(value.getType().isInteger(32)
                                          ? t.call(value.getType(), callee, {}, value)
                                          : t.shuffle(scan(t, value), t.i32(warpSize - 1))));
}

} // namespace

bool lowerWords(Thread &t, Operation *op) {
  return dispatch<ReadQuadOp, SkewOp, GetWordsOp, PutWordsOp, AddWordOp, ScanLanesOp,
                  ReduceLanesOp>(op, [&](auto typed) { lower(t, typed); });
}

} // namespace sparse_attn::tile

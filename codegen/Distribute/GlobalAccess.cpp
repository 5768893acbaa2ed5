// Between global memory and registers.
#include "codegen/Distribute/Box.h"

#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace sparse_attn::tile {
namespace {

void storeBits(Thread &t, int64_t bytes, Access access, Val bits) {
  t.call("st_global", std::to_string(bytes), {access.address, access.ok, bits});
}

void lower(Thread &t, ReadOp op) {
  Type element = op.getTensor().getType().getElementType();
  Access access = Box::elementAt(t, op.getTensor(), op.getIndices());
  Val ok = access.ok & t[op.getCondition()];
  Val otherwise = t[op.getOtherwise()];
  if (element.isInteger(64)) {
    auto half = [&](int64_t i) {
      return t.compute(t.getI32Type(), "ld_global", {"4"},
                       {access.address + 4 * i, ok, (otherwise >> (32 * i)).word()});
    };
    Val low = half(0).wideUnsigned();
    return t.mapping.map(op.getResult(), Value(low | (half(1).wide() << 32)));
  }
  bool isNarrow = bytesOf(element) < 4 && !element.isInteger(1);
  Val value = t.compute(t.getI32Type(), "ld_global", std::to_string(bytesOf(element)),
                        {access.address, ok, isNarrow ? t.i32(0) : bitsOf(t, otherwise, element)});
  if (isNarrow) {
    value = numberOf(t, value, element);
    if (!matchPattern(otherwise, m_PosZeroFloat()))
      value = select(ok, value, otherwise);
  } else if (element.isF32()) {
    value = t.compute(element, "as_float", {}, value);
  } else if (element.isInteger(1)) {
    value = differs(value, 0);
  }
  t.mapping.map(op.getResult(), Value(value));
}

void lower(Thread &t, WriteOp op) {
  Type element = op.getTensor().getType().getElementType();
  Access access = Box::elementAt(t, op.getTensor(), op.getIndices());
  access.ok = access.ok & t[op.getCondition()];
  storeBits(t, bytesOf(element), access, bitsOf(t, t[op.getValue()], element));
}

void lower(Thread &t, ReadVectorOp op) {
  Type element = op.getTensor().getType().getElementType();
  int64_t perWord = 4 / bytesOf(element);
  int64_t count = op.getNumResults() / perWord;
  Access access = Box::elementAt(t, op.getTensor(), op.getIndices());
  Val words = t.array(count, t.getI32Type());
  t.call("ld_global_words", std::to_string(count),
         {words, access.address, access.ok & t[op.getCondition()]});
  for (OpResult result : op.getResults()) {
    int64_t i = result.getResultNumber();
    Val value = t.extract(words, i / perWord) >> (i % perWord * 32 / perWord);
    t.mapping.map(result, Value(element.isInteger(32) ? value : numberOf(t, value, element)));
  }
}

void lower(Thread &t, WriteVectorOp op) {
  Type element = op.getTensor().getType().getElementType();
  int64_t perWord = 4 / bytesOf(element);
  auto count = static_cast<int64_t>(op.getValues().size()) / perWord;
  auto pair = [&](int64_t first) {
    if (element.isInteger(8))
      return bitsOf(t, t[op.getValues()[first]], element) |
             (bitsOf(t, t[op.getValues()[first + 1]], element) << 8);
    return t.compute(t.getI32Type(), "pack", typeWord(element),
                     {t[op.getValues()[first]], t[op.getValues()[first + 1]]});
  };
  Val words = t.array(count, t.getI32Type());
  for (int64_t i = 0; i < count; ++i) {
    Val word = perWord == 1 ? bitsOf(t, t[op.getValues()[i]], element) : pair(i * perWord);
    t.insert(perWord == 4 ? word | (pair(i * perWord + 2) << 16) : word, words, i);
  }
  Access access = Box::elementAt(t, op.getTensor(), op.getIndices());
  t.call("st_global_words", std::to_string(count),
         {access.address, access.ok & t[op.getCondition()], words});
}

void lower(Thread &t, RoundOp op) {
  Val bits = bitsOf(t, t[op.getValue()], op.getFormat());
  t.mapping.map(op.getResult(),
                Value(t.compute(t.getF32Type(), "widen", typeWord(op.getFormat()), bits)));
}

void lower(Thread &t, TicketOp op) {
  Val counter = t.make<AddressOp>(t[op.getCounter()]);
  t.mapping.map(op.getResult(),
                Value(t.call(t.getI32Type(), "atomic_add", {}, {counter, t.i32(1)})));
}

void lower(Thread &t, FlagOp op) {
  t.call("red_global_or", {},
         {t.make<AddressOp>(t[op.getStatus()]), t[op.getCondition()], t[op.getBits()]});
}

/// Boxes have taken its operands.
void lower(Thread &t, TensorOp op) {
  auto bare = cast<TensorOp>(t.clone(*op, t.mapping));
  bare.getWindowMutable().clear();
  bare.getPagesMutable().clear();
  bare.getFieldsMutable().clear();
  bare.removeWindowedAttr();
}

void lower(Thread &t, PrefetchOp op) {
  Box box(t, op);
  Val thread = t.threadId();
  Val row = op.getGather() ? t.extract(t[op.getGather()], 0) : t.listEntry(box.rows(), thread);
  // The lanes that hold the same row take its cache lines in turn.
  int64_t span = t.listSpan(box.rows());
  int64_t line = slabBytes / box.elementBytes();
  int64_t columns = op.getBox().back();
  Val column = columns > line ? thread % warpSize / span * line : t.i32(0);
  Access start = box.rowAt(row, column, static_cast<bool>(op.getGather()));
  int64_t step = warpSize / span * line;
  t.unrolled(llvm::divideCeilSigned(columns, step), [&](Val i) {
    Access access = box.along(start, column, i * step);
    t.call("prefetch_l2", {}, {access.address, access.ok & (column + i * step < columns)});
  });
}

} // namespace

Val bitsOf(Thread &t, Val value, Type element) {
  if (element.isInteger(32))
    return value;
  if (element.isInteger(1))
    return value.word();
  if (element.isF32())
    return t.compute(t.getI32Type(), "as_int", {}, value);
  if (element.isInteger(8)) {
    // The last place of the sum is 1, so it rounds to even.
    Val saturated = select(equal(value, value), minimum(maximum(value, -128), 127), t.f32(0));
    return bitsOf(t, saturated + 0x1.8p23, t.getF32Type()) & 0xff;
  }
  return t.compute(t.getI32Type(), "pack", typeWord(element), {value, value});
}

Val numberOf(Thread &t, Val bits, Type element) {
  if (element.isInteger(8))
    return t.make<arith::SIToFPOp>(t.getF32Type(), (bits << 24) >> 24);
  if (element.isF32())
    return t.compute(element, "as_float", {}, bits);
  return t.compute(t.getF32Type(), "widen", typeWord(element), bits);
}

bool lowerGlobalAccess(Thread &t, Operation *op) {
  return dispatch<ReadOp, WriteOp, ReadVectorOp, WriteVectorOp, RoundOp, TicketOp, PrefetchOp,
                  FlagOp, TensorOp>(op, [&](auto typed) { lower(t, typed); });
}

} // namespace sparse_attn::tile

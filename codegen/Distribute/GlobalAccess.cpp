// Between global memory and registers.
#include "codegen/Distribute/Box.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

void storeBits(Thread &t, int64_t bytes, Access access, Val bits) {
  t.call("st_global", std::to_string(bytes), {access.address, access.ok, bits});
}

Val bitsOf(Thread &t, Val value, Type element) {
  if (element.isInteger(32))
    return value;
  if (element.isInteger(1))
    return value.word();
  if (element.isF32())
    return t.compute(t.getI32Type(), "as_int", {}, value);
  return t.compute(t.getI32Type(), "pack", typeWord(element), {value, value});
}

void lower(Thread &t, ReadOp op) {
  Type element = op.getTensor().getType().getElementType();
  Access access = Box::elementAt(t, op.getTensor(), op.getIndices());
  Val ok = access.ok & t[op.getCondition()];
  Val otherwise = t[op.getOtherwise()];
  bool isHalf = bytesOf(element) == 2;
  Val value = t.compute(t.getI32Type(), "ld_global", std::to_string(bytesOf(element)),
                        {access.address, ok, isHalf ? t.i32(0) : bitsOf(t, otherwise, element)});
  if (isHalf)
    value = select(ok, t.compute(t.getF32Type(), "widen", typeWord(element), value), otherwise);
  else if (element.isF32())
    value = t.compute(element, "as_float", {}, value);
  else if (element.isInteger(1))
    value = differs(value, 0);
  t.mapping.map(op.getResult(), Value(value));
}

void lower(Thread &t, WriteOp op) {
  Type element = op.getTensor().getType().getElementType();
  Access access = Box::elementAt(t, op.getTensor(), op.getIndices());
  access.ok = access.ok & t[op.getCondition()];
  storeBits(t, bytesOf(element), access, bitsOf(t, t[op.getValue()], element));
}

void lower(Thread &t, TicketOp op) {
  Val counter = t.make<AddressOp>(t[op.getCounter()]);
  t.mapping.map(op.getResult(),
                Value(t.call(t.getI32Type(), "atomic_add", {}, {counter, t.i32(1)})));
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

/// Transposes four words among the four lanes of a quad.
void transposeInQuad(Thread &t, Val words, Val thread) {
  for (int64_t bit : {1, 2}) {
    Val upper = differs(thread & bit, 0);
    for (int64_t low : {int64_t{0}, 3 - bit}) {
      Val first = t.extract(words, low);
      Val second = t.extract(words, low + bit);
      Val received = t.shuffleXor(select(upper, first, second), bit);
      t.insert(select(upper, received, first), words, low);
      t.insert(select(upper, second, received), words, low + bit);
    }
  }
}

/// A warp's 16 rows go through its own part of the buffer, so it waits for no other warp.
void storeByTma(Thread &t, StoreOp op) {
  Box box(t, op);
  Val row = t.warp * warpRows;
  Val leads = equal(t.threadId() % warpSize, 0);
  t.when(leads, [&] { t.call("tma_store_wait", {}, {}); });
  t.call("sync_warp", {}, {});
  putMatrix(t, op.getValue(), op.getStaging());
  t.call("fence_async_proxy", {}, {});
  t.call("sync_warp", {}, {});
  t.when(leads, [&] {
    Place place = t.place(op.getStaging());
    Vals indices = box.indicesOf(row);
    int64_t slabColumns = slabBytes / box.elementBytes();
    t.unrolled(llvm::divideCeilSigned(op.getBox().back(), slabColumns), [&](Val slab) {
      Values inputs{place.base + row * slabBytes + slab * place.slab(), box.describe(warpRows),
                    indices.back() + slab * slabColumns};
      llvm::append_range(inputs, llvm::drop_begin(llvm::reverse(indices)));
      t.call("tma_store", {}, inputs);
    });
    t.call("tma_store_commit", {}, {});
  });
}

void lower(Thread &t, StoreOp op) {
  if (op.getStaging()) {
    storeByTma(t, op);
    return;
  }
  bool hasColumns = shapeOf(op.getValue()).columns > 1;
  Box box(t, op, hasColumns);
  Fragment fragment(op.getValue());
  Val tile = t[op.getValue()];
  Val thread = t.threadId();
  bool isHalf = box.elementBytes() == 2;
  bool isWide = isHalf && box.isVectorised() && fragment.width % 32 == 0;
  Val firstRow = t.origin(fragment, thread).first;
  Val column = t.warpOrigin(fragment, thread).second + thread % 4 * (isWide ? 8 : 2);
  t.unrolled(2, [&](Val half) {
    Val row = firstRow + half * 8;
    Access start = box.rowAt(row, column);
    if (op.getLimit())
      start.ok = start.ok & (row < t[op.getLimit()]);
    if (!hasColumns) {
      start.ok = start.ok & equal(thread % 4, 0) & (thread < fragment.rowWarps * warpSize);
      storeBits(t, 4, start, bitsOf(t, t.extract(tile, half), box.element()));
    } else if (isWide) {
      t.unrolled(fragment.width / 32, [&](Val group) {
        Val words = t.array(4, t.getI32Type());
        t.unrolled(4,
                   [&](Val i) { t.insert(t.extract(tile, group * 8 + i * 2 + half), words, i); });
        transposeInQuad(t, words, thread);
        Access access = box.along(start, column, group * 32);
        t.call("st_global_16", {}, {access.address, access.ok, words});
      });
    } else {
      t.unrolled(fragment.width / 4, [&](Val i) {
        Val bits = isHalf ? t.extract(tile, i / 2 * 2 + half) >> (i % 2 * 16)
                          : bitsOf(t, t.extract(tile, i / 2 * 4 + half * 2 + i % 2), box.element());
        storeBits(t, box.elementBytes(), box.along(start, column, i / 2 * 8 + i % 2), bits);
      });
    }
  });
}

} // namespace

bool lowerGlobalAccess(Thread &t, Operation *op) {
  return dispatch<ReadOp, WriteOp, TicketOp, PrefetchOp, StoreOp>(
      op, [&](auto typed) { lower(t, typed); });
}

} // namespace sparse_attn::tile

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
  bool isNarrow = isa<FloatType>(element) && !element.isF32();
  Val value = t.compute(t.getI32Type(), "ld_global", std::to_string(bytesOf(element)),
                        {access.address, ok, isNarrow ? t.i32(0) : bitsOf(t, otherwise, element)});
  if (isNarrow)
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
    if (perWord > 1)
      value = t.compute(t.getF32Type(), "widen", typeWord(element), value);
    else if (element.isF32())
      value = t.compute(element, "as_float", {}, value);
    t.mapping.map(result, Value(value));
  }
}

void lower(Thread &t, WriteVectorOp op) {
  Type element = op.getTensor().getType().getElementType();
  int64_t perWord = 4 / bytesOf(element);
  auto count = static_cast<int64_t>(op.getValues().size()) / perWord;
  auto pair = [&](int64_t first) {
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
      return;
    }
    // Element `i` of this row, and the pair of 16-bit elements from `2 * i` on.
    Val ownColumn = t.origin(fragment, thread).second;
    auto sum = [&](Val i, Val oldBits) {
      Val old = isHalf ? t.compute(t.getF32Type(), "widen", typeWord(box.element()), oldBits)
                       : t.compute(t.getF32Type(), "as_float", {}, oldBits);
      return fused(old, t.extract(t[op.getKeep()], half),
                   t.extract(tile, i / 2 * 4 + half * 2 + i % 2));
    };
    auto readOld = [&](Val i, int64_t bytes) {
      Access old = box.along(start, column, ownColumn - column + (i / 2 * 8 + i % 2));
      return t.compute(t.getI32Type(), "ld_global", std::to_string(bytes),
                       {old.address, old.ok, t.i32(0)});
    };
    auto element = [&](Val i) {
      if (op.getKeep())
        return bitsOf(t, sum(i, readOld(i, box.elementBytes())), box.element());
      return isHalf ? t.extract(tile, i / 2 * 2 + half) >> (i % 2 * 16)
                    : bitsOf(t, t.extract(tile, i / 2 * 4 + half * 2 + i % 2), box.element());
    };
    auto pair = [&](Val i) {
      if (!op.getKeep())
        return t.extract(tile, i * 2 + half);
      Val old = readOld(i * 2, 4);
      return t.compute(t.getI32Type(), "pack", typeWord(box.element()),
                       {sum(i * 2, old), sum(i * 2 + 1, old >> 16)});
    };

    if (!isWide) {
      t.unrolled(fragment.width / 4, [&](Val i) {
        storeBits(t, box.elementBytes(), box.along(start, column, i / 2 * 8 + i % 2), element(i));
      });
      return;
    }
    t.unrolled(fragment.width / 32, [&](Val group) {
      Val words = t.array(4, t.getI32Type());
      t.unrolled(4, [&](Val i) { t.insert(pair(group * 4 + i), words, i); });
      transposeInQuad(t, words, thread);
      Access access = box.along(start, column, group * 32);
      t.call("st_global_16", {}, {access.address, access.ok, words});
    });
  });
}

} // namespace

bool lowerGlobalAccess(Thread &t, Operation *op) {
  return dispatch<ReadOp, WriteOp, ReadVectorOp, WriteVectorOp, RoundOp, TicketOp, PrefetchOp,
                  StoreOp>(op, [&](auto typed) { lower(t, typed); });
}

} // namespace sparse_attn::tile

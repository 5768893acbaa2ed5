#include "compiler/Tiling/Selection/Team.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

/// Two words from each warp.
constexpr int64_t mailboxWords = 2 * warpSize;

Val sumOverLanes(Val value) { return value.builder().make<ReduceLanesOp>(Combiner::Sum, value); }
Val ofLastLane(Val value) {
  return value.builder().make<ShuffleOp>(value, value.like(warpSize - 1));
}

} // namespace

Team::Team(Builder &b, int64_t warps)
    : b(b), warps(warps), threads(warps * warpSize), thread(b.id(Id::Thread)),
      lane(thread % warpSize), warp(warps == 1 ? b.i32(0) : b.uniform(thread / warpSize)),
      mail(allocate(2 * mailboxWords)),
      turn(b.make<RegistersOp>(b.getType<RegistersType>(1, b.getI32Type()))) {
  b.add<InsertOp>(b.i32(0), turn, b.i32(0));
}

Val Team::nextMailbox() const {
  Val start = b.make<ExtractOp>(turn, b.i32(0));
  b.add<InsertOp>(start ^ mailboxWords, turn, b.i32(0));
  return start;
}

Val Team::exchange(Val value, Val otherwise) const {
  bool isWide = value.getType().isInteger(64);
  Val start = nextMailbox();
  Val sends = equal(lane, warpSize - 1);
  put(isWide ? value.word() : value, mail, start + warp, sends);
  if (isWide)
    put(highWord(value), mail, start + warp + warpSize, sends);
  sync();
  Val received = get(mail, start + lane)[0];
  if (isWide)
    received = joinWords(received, get(mail, start + lane + warpSize)[0]);
  return select(lane < warps, received, otherwise);
}

Team::Sums Team::sumOverWarps(Val value) const {
  Val zero = value.like(0);
  Val sums = exchange(value, zero);
  return {sumOverLanes(select(lane < warp, sums, zero)), sumOverLanes(sums)};
}

Team::Sums Team::sum(Val value) const {
  Val upToHere = b.make<ScanLanesOp>(value);
  if (warps == 1)
    return {upToHere - value, sumOverLanes(value)};
  Sums ofWarps = sumOverWarps(upToHere);
  return {ofWarps.before + (upToHere - value), ofWarps.total};
}

Val Team::largest(Val value) const {
  Val ofWarp = b.make<ReduceLanesOp>(Combiner::Max, value);
  return warps == 1 ? ofWarp : b.make<ReduceLanesOp>(Combiner::Max, exchange(ofWarp, ofWarp));
}

Team::Ranks Team::rank(ArrayRef<Val> flags, Val first) const {
  // A warp has at most 128 flags for each quad, so one scan counts them all, in a byte each.
  auto byte = [](Val word, size_t item) { return (word >> (item / quad * 8)) & 0xff; };
  Val counts = b.i32(0);
  for (auto [item, flag] : llvm::enumerate(flags))
    counts = counts + select(flag, b.i32(int64_t{1} << (item / quad * 8)), b.i32(0));
  Val upToHere = b.make<ScanLanesOp>(counts);
  Val before = wrappingSubtract(upToHere, counts);
  Val totals = ofLastLane(upToHere);

  Vals starts;
  Val inWarp = b.i32(0);
  for (size_t item = 0; item < flags.size(); item += quad) {
    starts.push_back(inWarp + byte(before, item));
    inWarp = inWarp + byte(totals, item);
  }
  Sums ofWarps = warps == 1 ? Sums{b.i32(0), inWarp} : sumOverWarps(inWarp);
  for (Val &start : starts)
    start = first + ofWarps.before + start;
  return {starts, first + ofWarps.total};
}

Vals Team::Ranks::places(ArrayRef<Val> flags) const {
  Vals places;
  for (size_t item = 0; item < flags.size(); ++item)
    places.push_back(item % quad == 0 ? starts[item / quad]
                                      : places.back() + flags[item - 1].word());
  return places;
}

Val Team::offsetOf(int64_t item, int64_t quads) const {
  return offsetOfWarp(quads) + lane * quad + (item / quad * quad * warpSize + item % quad);
}

Vals Team::broadcast(Val sends, Builder::Body<Values()> compute) const {
  Val start = nextMailbox();
  b.when(sends, [&] { put(compute(), mail, start); });
  sync();
  return get(mail, start, quad);
}

Value Team::allocate(int64_t words) const { return b.alloc(1, {words, 1, b.getI32Type()}); }

Vals Team::get(Value array, Val index, int64_t count) const {
  return b(b.add<GetWordsOp>(SmallVector<Type>(count, b.getI32Type()), array, index).getWords());
}

void Team::put(ValueRange words, Value array, Val index, Val condition) const {
  b.add<PutWordsOp>(words, array, index, condition ? condition : b.i1(true));
}

Val Team::add(Val value, Value array, Val index, Val condition) const {
  return b.make<AddWordOp>(value, array, index, condition);
}

Val wrappingAdd(Val a, Val b) { return a.builder().make<arith::AddIOp>(a, b); }
Val wrappingSubtract(Val a, Val b) { return a.builder().make<arith::SubIOp>(a, b); }

} // namespace sparse_attn::tile

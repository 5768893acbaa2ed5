#include "compiler/Tiling/Attention/TileLists.h"

#include "compiler/Tiling/Common/Import.h"
#include "compiler/Tiling/Common/Row.h"
#include "dialect/SparseAttn/KeyRuns.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

Val asWord(Val value) { return value.getType().isInteger(1) ? value.word() : value; }

Interval inTypeOf(Value value, Interval words) {
  return value.getType().isInteger(1) ? Interval{words.lo > 0, words.hi > 0} : words;
}

Val countBits(Val bits) { return bits.builder().make<math::CtPopOp>(bits); }

} // namespace

KernelOp forEachWarp(Builder &b, StringRef title, ArrayRef<Expr> shape, const Expr &rounds,
                     Builder::Body<void(Vals, Val)> body) {
  constexpr int64_t warps = 4;
  Expr rows = 1;
  for (const Expr &size : shape)
    rows = rows * size;
  auto kernel = b.add<KernelOp>(title, warps, ceilDiv(rows, warps), rounds);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(kernel.getBody());
  Val thread = b.id(Id::Thread);
  Val row = b.id(Id::Block) * warps + b.uniform(thread / warpSize);
  b.when(row < b.scalar(rows), [&] { body(unflatten(b, row, shape), thread % warpSize); });
  return kernel;
}

SmallVector<Interval> boundOver(Val first, int64_t count, Val last, Val lane,
                                function_ref<Vals(Val)> evaluate) {
  Builder &b = lane.builder();
  Vals values;
  SmallVector<Interval> bounds;
  for (int64_t offset = 0; offset < count; offset += warpSize) {
    values = evaluate(minimum(first + lane + offset, last));
    for (auto [i, value] : llvm::enumerate(values)) {
      Interval point = Interval::point(asWord(value));
      if (offset == 0)
        bounds.push_back(point);
      else
        bounds[i] = hull(bounds[i], point);
    }
  }
  for (auto [value, own] : llvm::zip_equal(values, bounds)) {
    for (int64_t mask = 1; mask < warpSize; mask *= 2)
      own = hull(own,
                 {b.make<ShuffleOp>(own.lo, lane ^ mask), b.make<ShuffleOp>(own.hi, lane ^ mask)});
    own = inTypeOf(value, own);
  }
  return bounds;
}

Summaries::Summaries(const Problem &problem, const Predicate &predicate, Side side, int64_t span)
    : problem(problem), predicate(predicate), side(side), span(span),
      values(side == Side::Keys ? predicate.keyValues() : predicate.queryValues()),
      length(side == Side::Keys ? problem.keys : problem.queries) {}

Value Summaries::tensor(Builder &b) const {
  return b.tensor(
      temporaryName(problem.op, (side == Side::Keys ? "key_bounds" : "query_bounds") + Twine(span)),
      b.getI32Type(),
      {problem.batch, problem.heads / problem.leftoverHeads, 2 * std::ssize(values),
       ceilDiv(length, span)},
      Strides::Contiguous);
}

Vals Summaries::evaluate(Val batch, Val head, Val index) const {
  Builder &b = batch.builder();
  if (side == Side::Keys)
    return predicate.evaluate(b, values, {batch, head, b.i32(0), index});
  return predicate.evaluate(
      b, values, {batch, head, index + b.scalar(problem.tokens - problem.queries), b.i32(0)});
}

void Summaries::buildKernel(Builder &b) const {
  if (values.empty() || span == 1)
    return;
  auto summarise = [&](Vals index, Val lane) {
    Val first = index[2] * span;
    auto at = [&](Val place) {
      return evaluate(index[0], index[1] * problem.leftoverHeads, place);
    };
    int64_t row = 0;
    for (Interval interval :
         boundOver(first, span, minimum(first + span, b.scalar(length)) - 1, lane, at))
      for (Val bound : {interval.lo, interval.hi})
        b.write(asWord(bound), tensor(b), {index[0], index[1], b.i32(row++), index[2]},
                equal(lane, 0));
  };
  forEachWarp(b, side == Side::Keys ? "bounds over key tiles" : "bounds over query runs",
              {problem.batch, problem.heads / problem.leftoverHeads, ceilDiv(length, span)}, 1,
              summarise);
}

SmallVector<Interval> Summaries::read(Val batch, Val head, Val tile) const {
  if (span == 1)
    return llvm::map_to_vector(evaluate(batch, head, tile), Interval::point);
  Builder &b = batch.builder();
  SmallVector<Interval> bounds;
  int64_t row = 0;
  auto next = [&] {
    return b.read(tensor(b), {batch, head / problem.leftoverHeads, b.i32(row++), tile}, b.i32(0));
  };
  for (Value value : values)
    bounds.push_back(inTypeOf(value, Interval{next(), next()}));
  return bounds;
}

Vals ListWriter::rangeAt(Val position) const {
  return importRegion(lane.builder(), ir::RangedOp(problem.ranged).getBounds(), {batch, position});
}

void ListWriter::write(Value list, ValueRange row, Val begin, Val end, Val nothing,
                       int64_t padding) const {
  Builder &b = lane.builder();
  auto put = [&](Val column, Val value, Val condition) {
    b.write(value, list, indexOf(b(row), column), condition);
  };
  auto listTiles = [&](Val firstTile, Vals count) {
    auto [kept, cut] = classify(firstTile, end);
    b.when(differs(kept, 0), [&] {
      Val own = b.make<arith::ShLIOp>(b.i32(1), lane);
      Val before = countBits(kept & b.make<arith::SubIOp>(own, b.i32(1)));
      put(count[0] + before + 1, entryOf(firstTile + lane) + differs(cut & own, 0).word(),
          differs(kept & own, 0));
    });
    return Values{count[0] + countBits(kept)};
  };
  Val count = b.loop(begin, end, b.i32(warpSize), b.i32(0), listTiles)[0];
  put(b.i32(0), maximum(count, 1), equal(lane, 0));
  put(count + lane + 1, nothing, lane < padding);
}

/// For 32 tiles, a bit each: which hold a pair that is kept, and which one that is dropped.
std::pair<Val, Val> ListWriter::classify(Val firstTile, Val end) const {
  Builder &b = lane.builder();
  Val number = minimum(firstTile + lane, end - 1);
  PairTile tile = tileAt(number);
  Val first = maximum(tile.firstKey, rangeAt(tile.firstPosition)[0]);
  Val limit = minimum(tile.firstKey + keys, rangeAt(tile.lastPosition)[1]);
  Val inRange = (first < limit) & (firstTile + lane < end);
  if (triesSideBySide) {
    auto [kept, cut] = tryPairs(tile, inRange);
    return {b.make<BallotOp>(kept), b.make<BallotOp>(cut)};
  }
  SmallVector<Interval> ofQueries = queryBounds(number);
  SmallVector<Interval> ofKeys = keyBounds(number);
  Interval holds = predicate.bound(b,
                                   {Interval::point(batch),
                                    Interval::point(tile.head),
                                    {tile.firstPosition, tile.lastPosition},
                                    {first, maximum(limit - 1, first)}},
                                   ofQueries, ofKeys);
  Val isOpen = inRange & holds.hi & ~holds.lo;
  Val whole = b.make<BallotOp>(inRange & holds.lo);
  Vals open = b.either(
      differs(b.make<BallotOp>(isOpen), 0), [&] { return decide(firstTile, tile, isOpen); },
      [&] { return Values{b.i32(0), b.i32(0)}; });
  return {whole | open[0], open[1]};
}

/// The same bits, for the tiles that intervals leave open.
Values ListWriter::decide(Val firstTile, const PairTile &tile, Val isOpen) const {
  Builder &b = lane.builder();
  Val isCut = b.either(
      isOpen, [&] { return Values{cornersDiffer(tile)}; }, [&] { return Values{isOpen}; })[0];

  // Carries the undecided tiles, the kept and the cut.
  auto anyLeft = [&](Vals masks) {
    return Values{differs(masks[0], 0), masks[0], masks[1], masks[2]};
  };
  auto decideOne = [&](Vals masks) {
    Val below = ~masks[0] & b.make<arith::SubIOp>(masks[0], b.i32(1));
    Val bit = b.make<arith::AddIOp>(below, b.i32(1));
    auto [kept, cut] = tryPairs(tileAt(firstTile + countBits(below)), b.i1(true));
    return Values{masks[0] ^ bit, masks[1] | select(kept, bit, b.i32(0)),
                  masks[2] | select(cut, bit, b.i32(0))};
  };
  Val cut = b.make<BallotOp>(isCut);
  Vals masks = b.repeat({b.make<BallotOp>(isOpen & ~isCut), cut, cut}, anyLeft, decideOne);
  return {masks[1], masks[2]};
}

/// Most edges part a tile's corners, and each lane can try those of its own tile.
Val ListWriter::cornersDiffer(const PairTile &tile) const {
  Builder &b = lane.builder();
  Val kept = b.i1(false);
  Val cut = b.i1(false);
  for (Val position : {tile.firstPosition, tile.lastPosition}) {
    Vals range = rangeAt(position);
    Val first = maximum(range[0], tile.firstKey);
    Val limit = minimum(range[1], tile.firstKey + keys);
    for (Val key : {first, maximum(limit - 1, first)}) {
      Val holds = holdsAt(tile, position, key);
      kept = kept | ((first < limit) & holds);
      cut = cut | ((first < limit) & ~holds);
    }
  }
  return kept & cut;
}

/// Whether the tile holds a pair that is kept, and one that is dropped; neither unless `isOpen`.
/// Goes through the queries from both ends, since most edges cross a tile's corners.
std::pair<Val, Val> ListWriter::tryPairs(const PairTile &tile, Val isOpen) const {
  Builder &b = lane.builder();
  auto goesOn = [&](Vals state) {
    Val more = (state[0] <= tile.lastPosition - tile.firstPosition) & ~(state[1] & state[2]);
    return Values{isOpen & more, state[0], state[1], state[2]};
  };
  auto tryQuery = [&](Vals state) {
    Val position = select(equal(state[0] % 2, 0), tile.firstPosition + state[0] / 2,
                          tile.lastPosition - state[0] / 2);
    auto [kept, cut] = triesSideBySide ? tryKeysAlone(tile, position) : tryKeys(tile, position);
    return Values{state[0] + 1, state[1] | kept, state[2] | cut};
  };
  Vals found = b.repeat({b.i32(0), b.i1(false), b.i1(false)}, goesOn, tryQuery);
  return {found[1], found[2]};
}

Val ListWriter::holdsAt(const PairTile &tile, Val position, Val key) const {
  return importRegion(lane.builder(), ir::RangedOp(problem.ranged).getLeftover(),
                      {batch, tile.head, position, key})[0];
}

/// As `tryPairs`, for one query. The lanes share the keys.
std::pair<Val, Val> ListWriter::tryKeys(const PairTile &tile, Val position) const {
  Builder &b = lane.builder();
  Vals range = rangeAt(position);
  Val limit = minimum(range[1], tile.firstKey + keys);
  Val kept = b.i1(false);
  Val cut = b.i1(false);
  for (int64_t offset = 0; offset < keys; offset += warpSize) {
    Val key = tile.firstKey + lane + offset;
    Val inRange = (key >= range[0]) & (key < limit);
    Val holds = holdsAt(tile, position, key);
    kept = kept | (inRange & holds);
    cut = cut | (inRange & ~holds);
  }
  return {differs(b.make<BallotOp>(kept), 0), differs(b.make<BallotOp>(cut), 0)};
}

/// The same in one lane, with a bit for each run of keys.
std::pair<Val, Val> ListWriter::tryKeysAlone(const PairTile &tile, Val position) const {
  Builder &b = lane.builder();
  constexpr int64_t wordBits = 16;
  int64_t run = keyRunOf(problem.ranged, keys);
  Vals range = rangeAt(position);
  auto inTile = [&](Val key) { return minimum(maximum(key - tile.firstKey, 0), keys); };
  Val begin = inTile(range[0]) / run;
  Val end = select(range[0] < range[1], (inTile(range[1]) + (run - 1)) / run, b.i32(0));
  Val kept = b.i32(0);
  Val cut = b.i32(0);
  for (int64_t first = 0; first < keys / run; first += wordBits) {
    int64_t count = std::min(wordBits, keys / run - first);
    Val bits = b.i32(0);
    for (int64_t i = 0; i < count; ++i) {
      Val column = b.i32((first + i) * run);
      Val key = tile.firstKey + column;
      bits = bits | select(holdsAt(tile, position, key), b.i32(1 << i), b.i32(0));
      if (key != tile.firstKey)
        splitShifts(key, tile.firstKey, column);
    }
    auto below = [&](Val bound) {
      return (b.i32(1) << minimum(maximum(bound - first, 0), count)) - 1;
    };
    Val inRange = below(end) & ~below(begin);
    kept = kept | (inRange & bits);
    cut = cut | (inRange & ~bits);
  }
  return {differs(kept, 0), differs(cut, 0)};
}

} // namespace sparse_attn::tile

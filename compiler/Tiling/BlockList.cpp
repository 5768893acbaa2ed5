#include "compiler/Tiling/BlockList.h"

#include "compiler/Tiling/Import.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

/// 64 MiB.
constexpr int64_t mostEntries = int64_t{1} << 24;

/// Bounds on some values over `count` positions from `first` on, cut off at `last`, in every lane.
SmallVector<Interval> boundOver(Val first, int64_t count, Val last, Val lane,
                                function_ref<Vals(Val)> evaluate) {
  Builder &b = lane.builder();
  SmallVector<Interval> bounds;
  for (int64_t offset = 0; offset < count; offset += warpSize) {
    Vals values = evaluate(minimum(first + lane + offset, last));
    for (auto [i, value] : llvm::enumerate(values)) {
      Interval point = Interval::point(value.getType().isInteger(1) ? value.word() : value);
      if (offset == 0)
        bounds.push_back(point);
      else
        bounds[i] = hull(bounds[i], point);
    }
  }
  for (Interval &own : bounds)
    for (int64_t mask = 1; mask < warpSize; mask *= 2)
      own = hull(own,
                 {b.make<ShuffleOp>(own.lo, lane ^ mask), b.make<ShuffleOp>(own.hi, lane ^ mask)});
  return bounds;
}

/// Undoes the widening of i1 in `boundOver`.
Interval inTypeOf(Value value, Interval words) {
  return value.getType().isInteger(1) ? Interval{words.lo > 0, words.hi > 0} : words;
}

Val countBits(Val bits) { return bits.builder().make<math::CtPopOp>(bits); }

} // namespace

/// Writes one row of the list.
class BlockList::RowBuilder {
public:
  RowBuilder(const BlockList &list, const WorkItem &item, Val group, Val lane)
      : list(list), b(lane.builder()), pattern(list.problem.ranged), item(item), group(group),
        head(group * list.problem.leftoverHeads), lane(lane), keys(list.schedule.getKeys()) {}

  void build(Value tensor) {
    begin = bounds(item.firstPosition)[0];
    end = bounds(item.lastPosition)[1];
    ArrayRef<Value> values = list.predicate.queryValues();
    queryBounds = boundOver(
        item.firstPosition, list.schedule.getQueries(), item.lastPosition, lane, [&](Val position) {
          return list.predicate.evaluate(b, values, {item.batch, head, position, b.i32(0)});
        });
    for (auto [value, interval] : llvm::zip_equal(values, queryBounds))
      interval = inTypeOf(value, interval);

    auto write = [&](Val column, Val value, Val condition) {
      b.write(value, tensor, {item.batch, group, item.tile, column}, condition);
    };
    auto listTiles = [&](Val firstTile, Vals count) {
      auto [kept, cut] = classify(firstTile);
      Val own = b.make<arith::ShLIOp>(b.i32(1), lane);
      Val before = countBits(kept & b.make<arith::SubIOp>(own, b.i32(1)));
      write(count[0] + before + 1, (firstTile + lane) * keys + differs(cut & own, 0).word(),
            differs(kept & own, 0));
      return Values{count[0] + countBits(kept)};
    };
    Val count =
        b.loop(begin / keys, (end + (keys - 1)) / keys, b.i32(warpSize), b.i32(0), listTiles)[0];
    write(b.i32(0), maximum(count, 1), equal(lane, 0));
    write(b.i32(1), keysOfNothing(b, list.problem), equal(lane, 0) & equal(count, 0));
  }

private:
  Vals bounds(Val position) { return importRegion(b, pattern.getBounds(), {item.batch, position}); }

  /// For 32 key tiles, a bit each: which hold a pair that is kept, and which one that is dropped.
  std::pair<Val, Val> classify(Val firstTile) {
    Val tile = firstTile + lane;
    Val first = maximum(tile * keys, begin);
    Interval key{first, maximum(minimum(tile * keys + keys, end) - 1, first)};
    SmallVector<Interval> keyBounds;
    for (auto [i, value] : llvm::enumerate(list.predicate.keyValues())) {
      auto read = [&](size_t row) {
        return b.read(list.summaries(b),
                      {item.batch, group, b.i32(static_cast<int64_t>(row)), tile}, b.i32(0));
      };
      keyBounds.push_back(inTypeOf(value, {read(2 * i), read(2 * i + 1)}));
    }
    Interval holds = list.predicate.bound(b,
                                          {Interval::point(item.batch),
                                           Interval::point(head),
                                           {item.firstPosition, item.lastPosition},
                                           key},
                                          queryBounds, keyBounds);
    Val inRange = first < end;

    // Carries the undecided tiles, the kept and the cut.
    auto anyLeft = [&](Vals masks) {
      return Values{differs(masks[0], 0), masks[0], masks[1], masks[2]};
    };
    auto decideOne = [&](Vals masks) {
      Val below = ~masks[0] & b.make<arith::SubIOp>(masks[0], b.i32(1));
      Val bit = b.make<arith::AddIOp>(below, b.i32(1));
      auto [kept, cut] = tryPairs((firstTile + countBits(below)) * keys);
      return Values{masks[0] ^ bit, masks[1] | select(kept, bit, b.i32(0)),
                    masks[2] | select(cut, bit, b.i32(0))};
    };
    Vals masks = b.repeat({b.make<BallotOp>(inRange & holds.hi & ~holds.lo),
                           b.make<BallotOp>(inRange & holds.lo), b.i32(0)},
                          anyLeft, decideOne);
    return {masks[1], masks[2]};
  }

  /// Goes through the queries from both ends, since most edges cross a tile's corners.
  std::pair<Val, Val> tryPairs(Val firstKey) {
    auto isOpen = [&](Vals state) {
      Val more = (state[0] <= item.lastPosition - item.firstPosition) & ~(state[1] & state[2]);
      return Values{more, state[0], state[1], state[2]};
    };
    auto tryQuery = [&](Vals state) {
      Val position = select(equal(state[0] % 2, 0), item.firstPosition + state[0] / 2,
                            item.lastPosition - state[0] / 2);
      Vals range = bounds(position);
      Val limit = minimum(range[1], firstKey + keys);
      Val kept = b.i1(false);
      Val cut = b.i1(false);
      for (int64_t offset = 0; offset < keys; offset += warpSize) {
        Val key = firstKey + lane + offset;
        Val inRange = (key >= range[0]) & (key < limit);
        Val holds = importRegion(b, pattern.getLeftover(), {item.batch, head, position, key})[0];
        kept = kept | (inRange & holds);
        cut = cut | (inRange & ~holds);
      }
      return Values{state[0] + 1, state[1] | differs(b.make<BallotOp>(kept), 0),
                    state[2] | differs(b.make<BallotOp>(cut), 0)};
    };
    Vals found = b.repeat({b.i32(0), b.i1(false), b.i1(false)}, isOpen, tryQuery);
    return {found[1], found[2]};
  }

  const BlockList &list;
  Builder &b;
  ir::RangedOp pattern;
  const WorkItem &item;
  /// The heads that share this row, and the first of them.
  Val group;
  Val head;
  Val lane;
  int64_t keys;
  /// The hull of the rows' ranges.
  Val begin;
  Val end;
  SmallVector<Interval> queryBounds;
};

BlockList::BlockList(const Problem &problem, ScheduleAttr schedule)
    : problem(problem), schedule(schedule), predicate(ir::RangedOp(problem.ranged).getLeftover()),
      groups(problem.heads / problem.leftoverHeads),
      keyTiles(ceilDiv(problem.keys, schedule.getKeys())) {}

Expr BlockList::tilesPerRound() const {
  return floorDiv(mostEntries, max(problem.batch * groups * (keyTiles + 2), 1));
}

Value BlockList::tensor(Builder &b, const WorkItems &items) const {
  return b.tensor(temporaryName(problem.attend, "tiles"), b.getI32Type(),
                  {problem.batch, groups, items.mostTiles(), keyTiles + 2}, Strides::Contiguous);
}

Value BlockList::summaries(Builder &b) const {
  auto rows = static_cast<int64_t>(2 * predicate.keyValues().size());
  return b.tensor(temporaryName(problem.attend, "summaries"), b.getI32Type(),
                  {problem.batch, groups, rows, keyTiles}, Strides::Contiguous);
}

void BlockList::forEachRow(Builder &b, StringRef title, const Expr &last, const Expr &rounds,
                           Builder::Body<void(Val, Val, Val, Val)> body) const {
  constexpr int64_t warps = 4;
  Expr rows = problem.batch * groups * last;
  auto kernel = b.add<KernelOp>(title, warps, ceilDiv(rows, warps), rounds);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(kernel.getBody());
  Val thread = b.id(Id::Thread);
  Val row = b.id(Id::Block) * warps + b.uniform(thread / warpSize);
  b.when(row < b.scalar(rows), [&] {
    auto [outer, inner] = b.divide(row, last);
    auto [batch, group] = b.divide(outer, groups);
    body(batch, group, inner, thread % warpSize);
  });
}

void BlockList::buildSummaries(Builder &b) const {
  forEachRow(
      b, "bounds over key tiles", keyTiles, 1, [&](Val batch, Val group, Val tile, Val lane) {
        Val first = tile * schedule.getKeys();
        Val last = minimum(first + schedule.getKeys(), b.scalar(problem.keys)) - 1;
        SmallVector<Interval> bounds =
            boundOver(first, schedule.getKeys(), last, lane, [&](Val key) {
              return predicate.evaluate(b, predicate.keyValues(),
                                        {batch, group * problem.leftoverHeads, b.i32(0), key});
            });
        int64_t row = 0;
        for (Interval interval : bounds)
          for (Val bound : {interval.lo, interval.hi})
            b.write(bound, summaries(b), {batch, group, b.i32(row++), tile}, equal(lane, 0));
      });
}

void BlockList::buildKernels(Builder &b, const WorkItems &items) const {
  if (!predicate.keyValues().empty())
    buildSummaries(b);
  forEachRow(b, "block list", items.tiles(), items.rounds(),
             [&](Val batch, Val group, Val tile, Val lane) {
               WorkItem item = items.rowsOf(batch, tile);
               RowBuilder(*this, item, group, lane).build(tensor(b, items));
             });
}

BlockListRow::BlockListRow(const Problem &problem, const WorkItem &item, Value list)
    : list(list),
      row{item.batch,
          problem.leftoverHeads == problem.heads ? item.batch.like(0)
                                                 : item.firstHead / problem.leftoverHeads,
          item.tile} {}

Val BlockListRow::read(Val column) const {
  return column.builder().read(list, {row[0], row[1], row[2], column}, column.like(0));
}

BlockListRow::Entry BlockListRow::entry(Val step) const {
  Val word = read(step + 1);
  return {word & -2, differs(word & 1, 0)};
}

Val keysOfNothing(Builder &b, const Problem &problem) {
  return b.scalar(floorDiv(problem.keys, 256) * 256 + 256);
}

} // namespace sparse_attn::tile

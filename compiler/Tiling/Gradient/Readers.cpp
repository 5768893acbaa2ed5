#include "compiler/Tiling/Gradient/Readers.h"

#include "compiler/Tiling/Attention/TileLists.h"
#include "compiler/Tiling/Attention/Traversal.h"
#include "compiler/Tiling/Common/Import.h"
#include "compiler/Tiling/Common/Row.h"
#include "dialect/SparseAttn/Views.h"
#include "dialect/Tile/Names.h"
#include "support/Plan.h"

#include <numeric>

using namespace mlir;

namespace sparse_attn::tile {
namespace {

/// 128 MiB.
constexpr int64_t mostEntries = int64_t{1} << 25;
constexpr int64_t mostPieces = 64;
/// A piece with fewer rows of queries would not repay writing its sums.
constexpr int64_t leastRows = 2048;

} // namespace

Readers::Readers(const Problem &problem, ScheduleAttr schedule)
    : problem(problem), schedule(schedule), groups(problem.heads / problem.groupHeads),
      band(problem.leftoverHeads < problem.heads ? 1 : std::gcd(groups, 8)),
      headBlocks(problem.groupHeads / schedule.getHeads()),
      runQueries(schedule.getQueries() / schedule.getRuns()),
      queryRuns(ceilDiv(problem.queries, runQueries)),
      roundTiles(ceilDiv(problem.keys, schedule.getKeys())), tileCapacity(roundTiles),
      multiprocessors(Expr::name(std::string(Plan::multiprocessors))) {
  Expr allTiles = roundTiles;
  if (problem.hasLeftover) {
    Expr perTile = queryRuns * headBlocks + mostPieces * (headBlocks + schedule.getRuns() + 1);
    tileCapacity = max(
        min(ir::onHost(problem.op, floorDiv(mostEntries, max(problem.batch * groups * perTile, 1))),
            allTiles),
        1);
    rounds = ceilDiv(allTiles, tileCapacity);
    firstTile = Expr::name(std::string(Plan::round)) * tileCapacity;
    roundTiles = min(tileCapacity, allTiles - firstTile);
  }
  // A selection may send most queries to a few tiles, so it gets smaller pieces.
  int64_t waves = schedule.getRuns() > 1 ? 32 : 4;
  Expr tiles = problem.batch * tileCapacity;
  if (ir::requestsOf(problem.op)) {
    Expr rows = ir::rowsOfAllRequests(problem.op, {problem.batch, problem.keys});
    tiles = ir::onHost(problem.op, min(tiles, problem.batch + floorDiv(rows, schedule.getKeys())));
  }
  // The order of a sum then depends on its own sequence alone.
  if (problem.op->getParentOfType<ir::ProgramOp>().getSpecializedAttr().getDeterministic()) {
    multiprocessors = 128;
    tiles = allTiles;
  }
  Expr wanted = floorDiv(multiprocessors * waves, max(tiles * groups, 1));
  pieceCount = max(
      min(wanted, min(floorDiv(problem.queries * problem.groupHeads, leastRows), mostPieces)), 1);
}

KeyItem Readers::itemAt(Val batch, Val group, Val tile, Val piece) const {
  return {named("batch", batch), named("group", group), tile, named("piece", piece),
          named("first_key", (tile + batch.builder().scalar(firstTile)) * schedule.getKeys())};
}

/// Earlier keys come first, since under causality they take longest. Several key heads go side by
/// side, or the last one's longest items would start too late. Heads with patterns of their own do
/// not: they read queries in no common order, so those of one head must stay in L2.
KeyItem Readers::decode(Val item) const {
  Vals index =
      unflatten(item.builder(), item, {problem.batch, groups / band, roundTiles, band, pieceCount});
  return itemAt(index[0], index[1] * band + index[3], index[2], index[4]);
}

QueryRun Readers::runOf(const KeyItem &item, Val candidate) const {
  return {candidate / headBlocks * runQueries,
          item.group * problem.groupHeads + candidate % headBlocks * schedule.getHeads()};
}

std::pair<Val, Val> Readers::positionsOf(const QueryRun &run) const {
  Builder &b = run.firstQuery.builder();
  Val first = run.firstQuery + b.scalar(problem.tokens - problem.queries);
  if (runQueries == 1)
    return {first, first};
  return {first, minimum(first + (runQueries - 1), b.scalar(problem.tokens - 1))};
}

Vals Readers::rangeAt(const KeyItem &item, Val position) const {
  return importRegion(position.builder(), ir::RangedOp(problem.ranged).getBounds(),
                      {item.batch, position});
}

std::pair<Val, Val> Readers::candidates(const KeyItem &item) const {
  Builder &b = item.batch.builder();
  Val queries = b.scalar(problem.queries);
  Val before = b.scalar(problem.tokens - problem.queries - 1);
  // Counts the queries whose ranges end before the tile, and those whose ranges start before its
  // end, a bit at a time.
  auto isOpen = [&](Vals in) { return Values{in[0] > 0, in[0], in[1], in[2]}; };
  auto tryBit = [&](Vals in) {
    Val early = minimum(in[1] + in[0], queries);
    Val started = minimum(in[2] + in[0], queries);
    return Values{in[0] / 2,
                  select(rangeAt(item, before + early)[1] <= item.firstKey, early, in[1]),
                  select(rangeAt(item, before + started)[0] < item.firstKey + schedule.getKeys(),
                         started, in[2])};
  };
  Expr topBit =
      Expr::apply(Expr::Kind::Pow2, {Expr::apply(Expr::Kind::CeilLog2, {max(problem.queries, 1)})});
  Vals counts = b.repeat({b.scalar(topBit), b.i32(0), b.i32(0)}, isOpen, tryBit);

  Val first = counts[1] / runQueries;
  Val last = maximum((counts[2] + (runQueries - 1)) / runQueries, first);
  Val share = b.divide(last - first + b.scalar(pieceCount - 1), pieceCount).first;
  first = minimum(first + item.piece * share, last);
  return {first * headBlocks, minimum(first + share, last) * headBlocks};
}

Value Readers::list(Builder &b) const {
  return b.tensor(temporaryName(problem.op, "readers"), b.getI32Type(),
                  {problem.batch, groups, tileCapacity, pieceCount,
                   ceilDiv(queryRuns, pieceCount) * headBlocks + (schedule.getRuns() + 1)},
                  Strides::Contiguous);
}

void Readers::buildListKernels(Builder &b) const {
  b.add<RequireOp>(less(queryRuns * headBlocks, int64_t{1} << 29).str(),
                   "one sequence can have fewer than 2^29 runs of queries in a backward call");
  if (!problem.hasLeftover)
    return;
  Predicate predicate(ir::RangedOp(problem.ranged).getLeftover());
  Summaries ofQueries(problem, predicate, Summaries::Side::Queries, runQueries);
  Summaries ofKeys(problem, predicate, Summaries::Side::Keys, schedule.getKeys());
  ofQueries.buildKernel(b);
  ofKeys.buildKernel(b);
  auto writeRow = [&](Vals row, Val lane) {
    KeyItem item = itemAt(row[0], row[1], row[2], row[3]);
    auto tileAt = [&](Val candidate) {
      QueryRun run = runOf(item, candidate);
      auto [first, last] = positionsOf(run);
      return PairTile{run.firstHead, first, last, item.firstKey};
    };
    auto queryBounds = [&](Val candidate) {
      return ofQueries.read(item.batch, runOf(item, candidate).firstHead, candidate / headBlocks);
    };
    auto keyBounds = [&](Val candidate) {
      return ofKeys.read(item.batch, runOf(item, candidate).firstHead,
                         item.firstKey / schedule.getKeys());
    };
    auto [begin, end] = candidates(item);
    ListWriter{problem,     predicate, schedule.getKeys(),
               item.batch,  lane,      tileAt,
               queryBounds, keyBounds, [](Val candidate) { return candidate * 2; }}
        .write(list(b), Values(ArrayRef(row)), begin, end, nothing(b) * 2, schedule.getRuns());
  };
  forEachWarp(b, "list of readers", {problem.batch, groups, roundTiles, pieceCount}, rounds,
              writeRow);
}

QueryTile Readers::tileOf(const KeyItem &item, ArrayRef<Val> candidates, Val isCut) const {
  Builder &b = item.batch.builder();
  QueryTile tile;
  Val leavesRange = b.i1(false);
  for (Val candidate : candidates) {
    tile.runs.push_back(runOf(item, candidate));
    auto [first, last] = positionsOf(tile.runs.back());
    leavesRange = leavesRange | (item.firstKey < rangeAt(item, last)[0]) |
                  (item.firstKey + schedule.getKeys() > rangeAt(item, first)[1]);
  }
  tile.rowAt = [runs = tile.runs, rows = runQueries * schedule.getHeads(),
                heads = schedule.getHeads()](Val column) {
    QueryRun run = runs.front();
    for (int64_t i = 1; i < std::ssize(runs); ++i)
      run = {select(column >= i * rows, runs[i].firstQuery, run.firstQuery),
             select(column >= i * rows, runs[i].firstHead, run.firstHead)};
    Val row = runs.size() > 1 ? column % rows : column;
    return Pairs::Row{run.firstQuery + row / heads, run.firstHead + row % heads, {}};
  };
  tile.mask = [=, this, &b, rowAt = tile.rowAt](Val scores) {
    Val shift = b.scalar(problem.tokens - problem.queries);
    auto dropOutside = [&](Vals index, Vals in) {
      Vals range = rangeAt(item, rowAt(index[1]).query + shift);
      Val key = item.firstKey + index[0];
      Val dropped = b.f32(-std::numeric_limits<double>::infinity());
      Val kept = select(key < range[1], in[0], dropped);
      return Values{range[0].constant() == 0 ? kept : select(key >= range[0], kept, dropped)};
    };
    scores = onlyIf(leavesRange, scores, [&] {
      return b.map({schedule.getKeys(), schedule.getRows()}, scores, dropOutside)[0];
    });
    if (!isCut)
      return scores;
    return onlyIf(isCut, scores, [&] {
      Val masked = b.mask(scores, 1, [&](Val key, Val column) {
        Pairs::Row row = rowAt(column);
        return importRegion(b, ir::RangedOp(problem.ranged).getLeftover(),
                            {item.batch, row.head, row.query + shift, item.firstKey + key})[0];
      });
      masked.getDefiningOp<MaskOp>().setColumnRun(ScheduleAttr(schedule).getHeads());
      return masked;
    });
  };
  return tile;
}

std::pair<Val, std::function<QueryTile(Val)>> Readers::traverse(const KeyItem &item) const {
  Builder &b = item.batch.builder();
  if (problem.hasLeftover) {
    auto read = [=, this, &b](Val column) {
      return b.read(list(b), {item.batch, item.group, item.tile, item.piece, column}, b.i32(0));
    };
    int64_t runs = schedule.getRuns();
    auto listedAt = [=, this, &b](Val step) {
      Vals found;
      Val isCut = b.i1(false);
      for (int64_t run = 0; run < runs; ++run) {
        Val entry = read(step * runs + (run + 1));
        found.push_back(entry / 2);
        isCut = isCut | differs(entry & 1, 0);
      }
      return tileOf(item, found, isCut);
    };
    return {(read(b.i32(0)) + (runs - 1)) / runs, listedAt};
  }

  // At step j, an item takes the candidate that is j before the last of all, modulo its count. So
  // items that start together read the same queries at the same time.
  auto [begin, end] = candidates(item);
  Val steps = maximum(end - begin, 1);
  Val top = select(begin < end, end - 1, nothing(b));
  Val turn = maximum(nothing(b) - end, 0) % steps;
  // Under causality, the items of every other wave start one by one, and end together.
  Val wave = b.divide(item.tile * b.scalar(pieceCount * band), multiprocessors).first;
  Val reverses = differs(wave & 1, 0);
  return {steps, [=, this](Val number) {
            Val step = select(reverses, steps - 1 - number, number);
            return tileOf(item, top - select(step < turn, step - turn + steps, step - turn), {});
          }};
}

} // namespace sparse_attn::tile

#include "compiler/Tiling/Attention/BlockList.h"

#include "compiler/Tiling/Attention/TileLists.h"
#include "compiler/Tiling/Common/Import.h"
#include "dialect/SparseAttn/Views.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

/// 64 MiB.
constexpr int64_t mostEntries = int64_t{1} << 24;

} // namespace

BlockList::BlockList(const Problem &problem, ScheduleAttr schedule)
    : problem(problem), schedule(schedule), predicate(ir::RangedOp(problem.ranged).getLeftover()),
      groups(problem.heads / problem.leftoverHeads),
      keyTiles(ceilDiv(problem.keys, schedule.getKeys())) {}

Expr BlockList::tilesPerRound() const {
  return ir::onHost(problem.ranged,
                    floorDiv(mostEntries, max(problem.batch * groups * (keyTiles + 2), 1)));
}

Value BlockList::tensor(Builder &b, const WorkItems &items) const {
  return b.tensor(temporaryName(problem.op, "tiles"), b.getI32Type(),
                  {problem.batch, groups, items.mostTiles(), keyTiles + 2}, Strides::Contiguous);
}

void BlockList::buildKernels(Builder &b, const WorkItems &items) const {
  int64_t keys = schedule.getKeys();
  Summaries summaries(problem, predicate, Summaries::Side::Keys, keys);
  summaries.buildKernel(b);
  auto writeRow = [&](Vals row, Val lane) {
    WorkItem item = items.rowsOf(row[0], row[2]);
    Val head = row[1] * problem.leftoverHeads;
    Region &bounds = ir::RangedOp(problem.ranged).getBounds();
    Val begin = importRegion(b, bounds, {item.batch, item.firstPosition})[0];
    Val end = importRegion(b, bounds, {item.batch, item.lastPosition})[1];
    SmallVector<Interval> ofQueries = boundOver(
        item.firstPosition, schedule.getQueries(), item.lastPosition, lane, [&](Val position) {
          return predicate.evaluate(b, predicate.queryValues(),
                                    {item.batch, head, position, b.i32(0)});
        });
    ListWriter{problem,
               predicate,
               keys,
               item.batch,
               lane,
               [&](Val tile) {
                 return PairTile{head, item.firstPosition, item.lastPosition, tile * keys};
               },
               [&](Val) { return ofQueries; },
               [&](Val tile) { return summaries.read(item.batch, head, tile); },
               [&](Val tile) { return tile * keys; },
               ir::AttentionOp(problem.op).getMaskedTiles() && llvm::isPowerOf2_64(keys)}
        .write(tensor(b, items), Values(ArrayRef(row)), begin / keys, (end + (keys - 1)) / keys,
               keysOfNothing(b, problem), /*padding=*/1);
  };
  forEachWarp(b, "block list", {problem.batch, groups, items.tiles()}, items.rounds(), writeRow);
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

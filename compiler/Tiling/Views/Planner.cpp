#include "compiler/Tiling/Views/Planner.h"

#include "support/Plan.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

constexpr StringLiteral tableName = "_plans";

Expr currentRound() { return Expr::name(std::string(Plan::round)); }

} // namespace

Planner::Planner(const RequestSizes &sizes) : sizes(sizes) {}

size_t Planner::planFor(const Expr &items, const Expr &rounds) {
  for (auto [number, rows] : llvm::enumerate(plans))
    if (rows.items == items && rows.rounds == rounds)
      return number;
  plans.push_back({items, rounds, rowCount, {}});
  rowCount = rowCount + rounds;
  return plans.size() - 1;
}

Value Planner::table(Builder &b) const {
  int64_t width = 1;
  for (const Rows &rows : plans)
    width = std::max(width, rows.width);
  return b.tensor(tableName, b.getI32Type(), {rowCount, sizes.batch() + 1, width},
                  Strides::Contiguous);
}

Val Planner::read(size_t plan, int64_t column, Val request) const {
  Builder &b = request.builder();
  const Rows &rows = plans[plan];
  Val row = b.scalar(rows.rounds == 1 ? rows.first : rows.first + currentRound());
  return b.read(table(b), {row, request, b.i32(column)}, b.i32(0));
}

Val Planner::itemsOfAll(Builder &b, size_t plan) const {
  return early(itemsBefore(plan, b.scalar(sizes.batch())));
}

Val Planner::evaluate(size_t plan, Val request, const Expr &expr, Type type) {
  Rows &rows = plans[plan];
  auto column = llvm::find_if(
      rows.columns, [&](const Column &known) { return known.value == expr && known.type == type; });
  if (column == rows.columns.end()) {
    column = rows.columns.insert(column, {expr, type, rows.width});
    rows.width += type.isInteger(64) ? 2 : 1;
  }
  Val word = early(read(plan, column->first, request));
  if (type.isF32())
    return request.builder().make<arith::BitcastOp>(type, word);
  if (type.isInteger(32))
    return word;
  return word.wideUnsigned() | (early(read(plan, column->first + 1, request)).wide() << 32);
}

Val Planner::readOffsets(const ir::Length &length, Request &request, Val number,
                         Val highest) const {
  Builder &b = number.builder();
  ir::RaggedOp op = length.ragged;
  Val rows = b.scalar(ir::onHost(op, op.getRows()));
  Val begin = b.read(importWhole(b, op.getOffsets()), number, b.i32(-1));
  Val end = b.read(importWhole(b, op.getOffsets()), number + 1, b.i32(-1));
  // No request starts before an earlier offset, so no two overlap.
  Val start = maximum(select(within(begin, rows + 1), begin, b.i32(0)), highest);
  for (int64_t distance = 1; distance < warpSize; distance *= 2)
    start = maximum(start, b.make<ShuffleOp>(start, maximum(b.id(Id::Thread) - distance, 0)));
  Val count = maximum(end, start) - start;
  Val isGood = equal(begin, start) & (end >= start) & (end <= rows) &
               (count <= b.scalar(Expr::name(ir::hostName(length.name))));
  count = select(isGood, count, b.i32(0));

  request.define(startOf(length), start);
  request.define(Expr::name(length.name), count);
  request.define(isBad(length), (~isGood).word());
  request.define(isTooLong(length), b.i32(0));
  for (auto [what, value] : {std::pair(Found::Start, start), std::pair(Found::Length, count),
                             std::pair(Found::IsBad, (~isGood).word())})
    b.write(value, foundOf(b, sizes, length), {number, b.i32(static_cast<int64_t>(what))},
            equal(b.id(Id::Block), 0));
  return b.make<ShuffleOp>(start, b.i32(warpSize - 1));
}

Val Planner::fill(const Rows &rows, Request request, Val row, Val number) const {
  Builder &b = row.builder();
  request.define(currentRound(), row - b.scalar(rows.first));
  for (const Column &column : rows.columns) {
    Val value = request.evaluate(column.value, column.type);
    Vals words{value};
    if (column.type.isF32())
      words = {b.make<arith::BitcastOp>(b.getI32Type(), value)};
    else if (column.type.isInteger(64))
      words = {value.word(), (value >> 32).word()};
    for (int64_t i = 0; i < std::ssize(words); ++i)
      b.write(words[i], table(b), {row, number, b.i32(column.first + i)});
  }
  return maximum(request.evaluate(rows.items, b.getI32Type()), 0);
}

void Planner::build(Builder &b) {
  auto ragged = llvm::make_filter_range(sizes.requests.lengths,
                                        [](const ir::Length &length) { return length.ragged; });
  if (plans.empty() && ragged.empty())
    return;
  auto kernel = b.add<KernelOp>("plan of the requests", 1, max(rowCount, 1));
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(kernel.getBody());
  Val row = b.id(Id::Block);
  Val batch = b.scalar(sizes.batch());

  // Carries the items so far, and the highest offset of each ragged length.
  auto planSome = [&](Val first, Vals carried) {
    Val number = first + b.id(Id::Thread);
    Request request(b, sizes, number);
    Values next{carried[0]};
    for (const ir::Length &length : ragged)
      next.push_back(readOffsets(length, request, number, carried[next.size()]));
    Val items = b.i32(0);
    for (const Rows &rows : plans)
      items = b.either(
          within(row - b.scalar(rows.first), b.scalar(rows.rounds)) & (number < batch),
          [&] { return Values{fill(rows, request, row, number)}; },
          [&] { return Values{items}; })[0];
    Val through = carried[0] + b.make<ScanLanesOp>(items);
    b.write(through - items, table(b), {row, number, b.i32(0)});
    next[0] = b.make<ShuffleOp>(through, b.i32(warpSize - 1));
    return next;
  };
  b.loop(b.i32(0), batch + 1, b.i32(warpSize), Values(1 + llvm::range_size(ragged), b.i32(0)),
         planSome);

  // Only now is the table's shape known.
  kernel->getParentOp()->walk([&](TensorOp tensor) {
    if (tensor.getTensorName() != tableName)
      return;
    b.setInsertionPoint(tensor);
    tensor.replaceAllUsesWith(table(b));
    tensor.erase();
  });
}

} // namespace sparse_attn::tile

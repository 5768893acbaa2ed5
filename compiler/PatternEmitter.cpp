#include "compiler/PatternEmitter.h"

#include "dialect/SparseAttn/Shapes.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace sparse_attn {

using Kind = Term::Kind;
using Predicate = arith::CmpIPredicate;

PatternEmitter::PatternEmitter(ir::AttendOp attend, Region &region, bool hasHead, int further)
    : builder(attend.getContext()), location(region.getLoc()) {
  const std::vector<Expr> query = ir::tensorInfo(attend.getQuery()).shape;
  queries = query[1];
  heads = query[2];
  keys = ir::tensorInfo(attend.getKey()).shape[1];

  Block *block = builder.createBlock(&region);
  auto argument = [&] { return block->addArgument(builder.getI32Type(), location); };
  batch = argument();
  if (hasHead)
    head = argument();
  position = argument();
  for (int i = 0; i < further; ++i)
    furtherArguments.push_back(argument());
}

//===--- Ranges ---===//

PatternEmitter::Range PatternEmitter::hull(const Term &term) {
  const Range raw = rawHull(term);
  return {raw.lo ? clamp(raw.lo, keys) : integer(0), raw.hi ? clamp(raw.hi, keys) : value(keys)};
}

PatternEmitter::Range PatternEmitter::rawHull(const Term &term) {
  // Sizes are cut to N on the host, in 64 bits, which changes no key and rules out overflow.
  switch (term.kind) {
  case Kind::Never:
    return {{}, integer(0)};
  case Kind::Causal:
    return {{}, make<arith::AddIOp>(position, integer(1))};
  case Kind::Window: {
    const Value reach = value(min(cast<ir::WindowOp>(term.op).getSize(), keys) - 1);
    return {make<arith::SubIOp>(position, reach), make<arith::AddIOp>(position, integer(1))};
  }
  case Kind::Prefix: {
    auto prefix = cast<ir::PrefixOp>(term.op);
    return {{},
            prefix.getLengths() ? read(builder.getI32Type(), prefix.getLengths(), batch)
                                : value(max(min(*prefix.getLength(), keys), 0))};
  }
  case Kind::Started: {
    const Value zero = integer(0);
    const Value started = compare(Predicate::sge, position, zero);
    return {{}, make<arith::SelectOp>(started, value(keys), zero)};
  }
  case Kind::And:
  case Kind::Or:
    break;
  default:
    return {};
  }

  const bool narrows = term.kind == Kind::And;
  auto join = [&](Value a, Value b, bool larger) -> Value {
    if (!a || !b)
      return narrows ? (a ? a : b) : Value();
    return larger ? make<arith::MaxSIOp>(a, b) : make<arith::MinSIOp>(a, b);
  };
  Range range = rawHull(term.parts.front());
  for (const Term &part : llvm::drop_begin(term.parts)) {
    const Range next = rawHull(part);
    range = {join(range.lo, next.lo, narrows), join(range.hi, next.hi, !narrows)};
  }
  return range;
}

Value PatternEmitter::within(Value value, Range range) {
  const Value above = range.lo ? compare(Predicate::sge, value, range.lo) : truth(true);
  return both(above, range.hi ? compare(Predicate::slt, value, range.hi) : truth(true));
}

//===--- Predicates ---===//

Value PatternEmitter::holds(const Term &term, Value key) {
  if (term.parts.empty()) {
    Value &result = known[{term.op, term.kind}];
    if (!result)
      result = leafHolds(term, key);
    return result;
  }
  Value result = holds(term.parts.front(), key);
  for (const Term &part : llvm::drop_begin(term.parts)) {
    const Value next = holds(part, key);
    result = term.kind == Kind::And ? both(result, next) : make<arith::OrIOp>(result, next);
  }
  return result;
}

Value PatternEmitter::leafHolds(const Term &leaf, Value key) {
  switch (leaf.kind) {
  case Kind::Never:
    return truth(false);
  case Kind::Started:
    return compare(Predicate::sge, position, integer(0));
  case Kind::SameDocument: {
    const Value ids = cast<ir::DocumentsOp>(leaf.op).getIds();
    const Value own = read(builder.getI32Type(), ids, {batch, position});
    return compare(Predicate::eq, own, read(builder.getI32Type(), ids, {batch, key}));
  }
  case Kind::Mask:
    return inlineMask(cast<ir::MaskOp>(leaf.op), key);
  case Kind::Blocks:
    return readBlock(cast<ir::BlocksOp>(leaf.op), key);
  default:
    return within(key, rawHull(leaf));
  }
}

Value PatternEmitter::inlineMask(ir::MaskOp mask, Value key) {
  Block &block = mask.getPredicate().front();
  IRMapping mapping;
  mapping.map(block.getArguments(), std::array{batch, head, position, key});
  for (Operation &op : block.without_terminator())
    builder.clone(op, mapping);
  return mapping.lookup(block.getTerminator()->getOperand(0));
}

Value PatternEmitter::readBlock(ir::BlocksOp blocks, Value key) {
  const std::vector<Expr> shape = ir::tensorInfo(blocks.getTable()).shape;
  SmallVector<Value> indices{batch};
  if (shape.size() == 4)
    indices.push_back(headGroup(shape[1]));
  const Value query = queryIndex();
  indices.push_back(make<arith::FloorDivSIOp>(query, value(blocks.getBlockQ())));
  indices.push_back(make<arith::FloorDivSIOp>(key, value(blocks.getBlockK())));
  return read(builder.getI1Type(), blocks.getTable(), indices);
}

//===--- Lists ---===//

SmallVector<Value> PatternEmitter::listRow(ir::IndicesOp list) {
  const std::vector<Expr> shape = ir::tensorInfo(list.getList()).shape;
  SmallVector<Value> row{batch, queryIndex()};
  if (shape.size() == 4)
    row.push_back(headGroup(shape[2]));
  return row;
}

Value PatternEmitter::listLength(ir::IndicesOp list) {
  const Expr width = ir::tensorInfo(list.getList()).shape.back();
  if (!list.getCounts())
    return value(width);
  return clamp(read(builder.getI32Type(), list.getCounts(), listRow(list)), width);
}

Value PatternEmitter::listEntry(ir::IndicesOp list, Value slot) {
  SmallVector<Value> indices = listRow(list);
  // The read itself guards the list's width, so the count needs no clamp.
  Value counted;
  if (list.getCounts())
    counted = compare(Predicate::slt, slot, read(builder.getI32Type(), list.getCounts(), indices));
  indices.push_back(slot);
  return read(builder.getI32Type(), list.getList(), indices, counted, integer(-1));
}

void PatternEmitter::scanWhere(ir::IndicesOp list, Value needed, Value key) {
  const Value length = listLength(list);
  const Value count = make<arith::SelectOp>(needed, length, integer(0));
  known[{list, Kind::List}] = make<ir::ContainsOp>(list.getList(), listRow(list), key, count);
}

//===--- Scalars ---===//

Value PatternEmitter::value(const Expr &expr) {
  return make<ir::ValueOp>(builder.getI32Type(), builder.getAttr<ir::ExprAttr>(expr));
}

Value PatternEmitter::read(Type type, Value tensor, ValueRange indices, Value condition,
                           Value otherwise) {
  return make<ir::ReadOp>(type, tensor, indices, condition, otherwise);
}

Value PatternEmitter::clamp(Value number, const Expr &limit) {
  const Value positive = make<arith::MaxSIOp>(number, integer(0));
  return make<arith::MinSIOp>(positive, value(limit));
}

Value PatternEmitter::queryIndex() {
  return queries == keys ? position : make<arith::SubIOp>(position, value(keys - queries));
}

Value PatternEmitter::headGroup(const Expr &groups) {
  if (groups.constantInteger() == 1)
    return integer(0);
  return make<arith::FloorDivSIOp>(head, value(floorDiv(heads, groups)));
}

} // namespace sparse_attn

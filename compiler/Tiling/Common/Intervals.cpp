#include "compiler/Tiling/Common/Intervals.h"

#include "compiler/Tiling/Common/Import.h"
#include "dialect/SparseAttn/Ops.h"

#include <llvm/ADT/TypeSwitch.h>

using namespace mlir;

namespace sparse_attn::tile {
namespace {

constexpr int64_t least = std::numeric_limits<int32_t>::min();
constexpr int64_t most = std::numeric_limits<int32_t>::max();
/// The most table entries that one thread scans for one tile.
constexpr int64_t scanLimit = 256;

Interval choose(Val condition, Interval a, Interval b) {
  return {select(condition, a.lo, b.lo), select(condition, a.hi, b.hi)};
}

Interval onlyIf(Val condition, Interval bounds) {
  return choose(condition, bounds, Interval::unknown(condition.builder(), bounds.lo.getType()));
}

/// From i64 bounds on the exact result. One that may wrap may be anything.
Interval unlessWrapped(Interval exact) {
  return onlyIf((exact.lo >= least) & (exact.hi <= most), {exact.lo.word(), exact.hi.word()});
}

/// For a function that is monotonic in each argument.
Interval atCorners(Interval a, Interval b, function_ref<Val(Val, Val)> function) {
  Interval bounds = Interval::point(function(a.lo, b.lo));
  for (auto [x, y] : {std::pair(a.lo, b.hi), std::pair(a.hi, b.lo), std::pair(a.hi, b.hi)})
    bounds = hull(bounds, Interval::point(function(x, y)));
  return bounds;
}

Interval negate(Interval truth) { return {~truth.hi, ~truth.lo}; }

Interval asUnsigned(Interval a) {
  Val oneSign = (a.lo >= 0) | (a.hi < 0);
  return choose(oneSign, {a.lo.wideUnsigned(), a.hi.wideUnsigned()},
                {a.lo.builder().i64(0), a.lo.builder().i64(most - least)});
}

Interval compare(arith::CmpIPredicate predicate, Interval a, Interval b) {
  using enum arith::CmpIPredicate;
  if (predicate >= ult) {
    a = asUnsigned(a);
    b = asUnsigned(b);
  }
  auto below = [](Interval x, Interval y) { return Interval{x.hi < y.lo, x.lo < y.hi}; };
  if (predicate == eq || predicate == ne) {
    Interval same{equal(a.lo, b.hi) & equal(a.hi, b.lo), (a.lo <= b.hi) & (b.lo <= a.hi)};
    return predicate == eq ? same : negate(same);
  }
  if (predicate == slt || predicate == ult)
    return below(a, b);
  if (predicate == sgt || predicate == ugt)
    return below(b, a);
  return negate(predicate == sle || predicate == ule ? below(b, a) : below(a, b));
}

class Bounder {
public:
  Bounder(Builder &b, Operation *op, ArrayRef<Interval> in) : b(b), op(op), in(in) {}

  Interval bound() {
    if (auto read = dyn_cast<ir::ReadOp>(op))
      return boundRead(read);
    if (llvm::any_of(in, [](Interval operand) { return !operand.lo; }))
      return unknown();
    if (isa<arith::SelectOp>(op) && unknown().lo)
      return choose(in[0].lo, in[1], choose(in[0].hi, hull(in[1], in[2]), in[2]));
    if (llvm::all_of(op->getOperandTypes(), [](Type type) { return type.isInteger(1); }))
      return boundLogic();
    if (llvm::all_of(op->getOperandTypes(), [](Type type) { return type.isInteger(32); }))
      return isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp, arith::ShRUIOp>(op)
                 ? boundBits()
                 : boundArithmetic();
    return unknown();
  }

private:
  Interval unknown() { return Interval::unknown(b, op->getResult(0).getType()); }
  Val apply(Val x, Val y) { return importOp(b, op, {x, y}); }
  Interval atOwnCorners() {
    return atCorners(in[0], in[1], [&](Val x, Val y) { return apply(x, y); });
  }

  /// The corners are all the values that i1 operands can take.
  Interval boundLogic() {
    if (!unknown().lo)
      return unknown();
    if (in.size() == 2)
      return atOwnCorners();
    return hull(Interval::point(importOp(b, op, in[0].lo)),
                Interval::point(importOp(b, op, in[0].hi)));
  }

  /// Operands that are single values at run time, such as a word of a bitmap, give an exact result.
  Interval boundBits() {
    Interval exact = Interval::point(apply(in[0].lo, in[1].lo));
    return choose(equal(in[0].lo, in[0].hi) & equal(in[1].lo, in[1].hi), exact, boundArithmetic());
  }

  Interval boundRemainder() {
    Interval x = in[0];
    Interval divisor = in[1];
    Val largest = maximum(divisor.hi, 1) - 1;
    Interval any{select(x.lo >= 0, b.i32(0), b.i32(0) - largest), largest};
    Interval ends{apply(x.lo, divisor.lo), apply(x.hi, divisor.lo)};
    Val oneRun = (x.lo >= 0) & equal(divisor.lo, divisor.hi) &
                 equal(x.hi.wide() - x.lo.wide(), ends.hi.wide() - ends.lo.wide());
    return onlyIf(divisor.lo > 0, choose(oneRun, ends, any));
  }

  Interval boundArithmetic() {
    auto exactly = [&](Val (*function)(Val, Val)) {
      return unlessWrapped(
          atCorners(in[0], in[1], [&](Val x, Val y) { return function(x.wide(), y.wide()); }));
    };
    auto isNatural = [&] { return (in[0].lo >= 0) & (in[1].lo >= 0); };
    auto isShift = [&] { return (in[1].lo >= 0) & (in[1].hi < 32); };
    return llvm::TypeSwitch<Operation *, Interval>(op)
        .Case([&](arith::AddIOp) { return exactly(operator+); })
        .Case([&](arith::SubIOp) { return exactly(operator-); })
        .Case([&](arith::MulIOp) { return exactly(operator*); })
        .Case([&](arith::ShLIOp) { return onlyIf(isShift(), exactly(operator<<)); })
        .Case([&](arith::ShRSIOp) { return onlyIf(isShift(), atOwnCorners()); })
        .Case([&](arith::ShRUIOp) { return onlyIf(isShift() & isNatural(), atOwnCorners()); })
        .Case<arith::MinSIOp, arith::MaxSIOp>([&](auto) { return atOwnCorners(); })
        .Case<arith::MinUIOp, arith::MaxUIOp>(
            [&](auto) { return onlyIf(isNatural(), atOwnCorners()); })
        .Case<arith::DivSIOp, arith::FloorDivSIOp, arith::CeilDivSIOp>(
            [&](auto) { return onlyIf(in[1].lo > 0, atOwnCorners()); })
        .Case([&](arith::DivUIOp) { return onlyIf(isNatural() & (in[1].lo > 0), atOwnCorners()); })
        .Case<arith::RemSIOp, arith::RemUIOp>([&](auto) { return boundRemainder(); })
        .Case([&](arith::AndIOp) {
          return onlyIf(isNatural(), {b.i32(0), minimum(in[0].hi, in[1].hi)});
        })
        .Case([&](math::AbsIOp) {
          Interval x{in[0].lo.wide(), in[0].hi.wide()};
          Val zero = b.i64(0);
          return unlessWrapped(
              {maximum(maximum(x.lo, zero - x.hi), zero), maximum(x.hi, zero - x.lo)});
        })
        .Case([&](arith::CmpIOp test) { return compare(test.getPredicate(), in[0], in[1]); })
        .Default([&](Operation *) { return unknown(); });
  }

  /// Reads every entry that the indices can reach, if they are few.
  Interval boundRead(ir::ReadOp read) {
    if (!unknown().lo)
      return unknown();
    ArrayRef<Interval> indices = in.slice(1, read.getIndices().size());
    Vals extents;
    Val volume = b.i32(1);
    for (Interval index : indices) {
      extents.push_back(minimum(index.hi.wide() - index.lo.wide() + 1, scanLimit + 1).word());
      volume = minimum(volume * extents.back(), scanLimit + 1);
    }
    Value table = importTensor(b, read.getTensor());
    Interval otherwise =
        read.getOtherwise()
            ? in.back()
            : Interval::point(b.make<arith::ConstantOp>(b.getZeroAttr(read.getType())));
    auto at = [&](ValueRange place) {
      return Interval{b.read(table, place, otherwise.lo), b.read(table, place, otherwise.hi)};
    };
    auto scan = [&](Val entry, Vals sofar) {
      Values place;
      for (auto [index, extent] : llvm::zip_equal(indices, extents)) {
        place.push_back(index.isPoint() ? index.lo : index.lo + entry % extent);
        entry = index.isPoint() ? entry : entry / extent;
      }
      Interval found = hull({sofar[0], sofar[1]}, at(place));
      return Values{found.lo, found.hi};
    };
    // Most often the first is the only one, and it needs no division.
    Interval first = at(llvm::map_to_vector(indices, [](Interval x) { return Value(x.lo); }));
    Val isSmall = volume <= scanLimit;
    Vals scanned =
        b.loop(b.i32(1), select(isSmall, volume, b.i32(0)), b.i32(1), {first.lo, first.hi}, scan);
    Interval bounds = onlyIf(isSmall, {scanned[0], scanned[1]});
    if (!read.getCondition())
      return bounds;
    return choose(in[1 + indices.size()].lo, bounds, hull(bounds, otherwise));
  }

  Builder &b;
  Operation *op;
  ArrayRef<Interval> in;
};

} // namespace

Interval Interval::unknown(Builder &b, Type type) {
  if (type.isInteger(1))
    return {b.i1(false), b.i1(true)};
  if (type.isInteger(32))
    return {b.i32(least), b.i32(most)};
  return {};
}

Interval hull(Interval a, Interval b) {
  if (a.lo.getType().isInteger(1))
    return {a.lo & b.lo, a.hi | b.hi};
  return {minimum(a.lo, b.lo), maximum(a.hi, b.hi)};
}

Interval boundOp(Builder &b, Operation *op, ArrayRef<Interval> operands) {
  if (llvm::all_of(operands, [](Interval operand) { return operand.isPoint(); }))
    return Interval::point(importOp(
        b, op, llvm::map_to_vector(operands, [](Interval operand) { return Value(operand.lo); })));
  return Bounder(b, op, operands).bound();
}

} // namespace sparse_attn::tile

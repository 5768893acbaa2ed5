#include "compiler/Differentiate/Pullback.h"

#include "dialect/SparseAttn/Shapes.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

using namespace mlir;

namespace sparse_attn::gradients {
namespace {

using Compare = arith::CmpFPredicate;

/// The operands to which the op passes a gradient.
SmallVector<Value> smoothOperands(Operation *op) {
  if (isa<math::FloorOp, math::CeilOp>(op) || !op->getResult(0).getType().isF32())
    return {};
  return llvm::filter_to_vector(ValueRange(op->getOperands()),
                                [](Value operand) { return operand.getType().isF32(); });
}

/// The values that depend smoothly on the first argument, or on a tensor that `counts`.
DenseSet<Value> varyingValues(Block &block, function_ref<bool(Value)> counts) {
  DenseSet<Value> varying{block.getArgument(0)};
  for (Operation &op : block.without_terminator()) {
    auto read = dyn_cast<ir::ReadOp>(op);
    if ((read && read.getType().isF32() && counts(read.getTensor())) ||
        llvm::any_of(smoothOperands(&op), [&](Value operand) { return varying.contains(operand); }))
      varying.insert(op.getResult(0));
  }
  return varying;
}

class Reverser {
public:
  Reverser(Region &region, ValueRange tables, IRMapping tensors, Region &pullback)
      : block(region.front()), tables(tables), copies(std::move(tensors)),
        builder(region.getContext()), location(region.getLoc()),
        wanted(varyingValues(block, [&](Value read) { return llvm::is_contained(tables, read); })),
        varying(varyingValues(block, [](Value) { return true; })) {
    Block *body = builder.createBlock(&pullback);
    for (BlockArgument argument : block.getArguments())
      copies.map(argument, body->addArgument(argument.getType(), location));
    const Value seed = body->insertArgument(1, builder.getF32Type(), location);
    for (Operation &op : block.without_terminator())
      builder.clone(op, copies);

    add(block.getTerminator()->getOperand(0), {seed, {}});
    for (Operation &op : llvm::reverse(block.without_terminator()))
      if (const Adjoint adjoint = adjoints.lookup(op.getResult(0)); adjoint.value)
        reverse(&op, adjoint);
    const Adjoint ofScore = adjoints.lookup(block.getArgument(0));
    ir::YieldOp::create(builder, location, ofScore.value ? settled(ofScore) : real(0));

    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*body)))
      if (op.getNumResults() > 0 && op.use_empty())
        op.erase();
  }

private:
  /// A gradient is `value` where `live` holds or is null, and 0 elsewhere.
  struct Adjoint {
    Value value, live;
  };

  template <typename Op, typename... Arguments>
  Value make(const Arguments &...arguments) {
    return Op::create(builder, location, arguments...);
  }
  Value real(double number) {
    return make<arith::ConstantOp>(builder.getF32FloatAttr(static_cast<float>(number)));
  }
  Value times(Value a, Value b) { return make<arith::MulFOp>(a, b); }
  Value over(Value a, Value b) { return make<arith::DivFOp>(a, b); }
  Value minus(Value a) { return make<arith::NegFOp>(a); }
  Value compare(Compare predicate, Value a, Value b) {
    return make<arith::CmpFOp>(predicate, a, b);
  }
  Value both(Value a, Value b) { return a && b ? make<arith::AndIOp>(a, b) : a ? a : b; }
  Value negate(Value a) { return make<arith::XOrIOp>(a, make<arith::ConstantIntOp>(1, 1U)); }
  Value settled(Adjoint adjoint) {
    return adjoint.live ? make<arith::SelectOp>(adjoint.live, adjoint.value, real(0))
                        : adjoint.value;
  }

  void add(Value value, Adjoint term) {
    if (!wanted.contains(value))
      return;
    Adjoint &sum = adjoints[value];
    if (!sum.value) {
      sum = term;
    } else if (sum.live == term.live) {
      sum.value = make<arith::AddFOp>(sum.value, term.value);
    } else {
      const Value first = settled(sum), second = settled(term);
      sum.value = make<arith::AddFOp>(first, second);
      sum.live = sum.live && term.live ? make<arith::OrIOp>(sum.live, term.live) : Value();
    }
  }

  /// Whether the read touches memory.
  Value touches(ir::ReadOp read) {
    Value present = copies.lookupOrNull(read.getCondition());
    const std::vector<Expr> shape = ir::tensorInfo(read.getTensor()).shape;
    for (auto [index, size] : llvm::zip(read.getIndices(), shape))
      present = both(present, make<arith::CmpIOp>(arith::CmpIPredicate::ult, copies.lookup(index),
                                                  make<ir::ValueOp>(builder.getI32Type(), size)));
    return present;
  }

  void reverseRead(ir::ReadOp read, Adjoint adjoint) {
    if (const auto table = llvm::find(tables, read.getTensor()); table != tables.end()) {
      const auto indices =
          llvm::map_to_vector(read.getIndices(), [&](Value index) { return copies.lookup(index); });
      ir::AccumulateOp::create(builder, location, adjoint.value,
                               static_cast<uint64_t>(table - tables.begin()), indices,
                               both(adjoint.live, copies.lookupOrNull(read.getCondition())));
    }
    if (read.getOtherwise())
      add(read.getOtherwise(), {adjoint.value, both(adjoint.live, negate(touches(read)))});
  }

  /// What is not wanted is built all the same, and dropped at the end.
  void reverse(Operation *op, Adjoint adjoint) {
    location = op->getLoc();
    if (auto read = dyn_cast<ir::ReadOp>(op))
      return reverseRead(read, adjoint);
    const Value g = adjoint.value, y = copies.lookup(op->getResult(0));
    const Value a = copies.lookup(op->getOperand(0));
    const Value b = op->getNumOperands() > 1 ? copies.lookup(op->getOperand(1)) : Value();
    auto pass = [&](unsigned operand, Value term, Value condition = {}) {
      add(op->getOperand(operand), {term, both(adjoint.live, condition)});
    };
    auto passSlope = [&](Value slope) { pass(0, times(g, slope)); };
    using namespace arith;
    using namespace math;
    using std::numbers::ln2;
    TypeSwitch<Operation *>(op)
        .Case([&](AddFOp) { pass(0, g), pass(1, g); })
        .Case([&](SubFOp) { pass(0, g), pass(1, minus(g)); })
        .Case([&](NegFOp) { pass(0, minus(g)); })
        .Case([&](MulFOp) { pass(0, times(g, b)), pass(1, times(g, a)); })
        .Case([&](FmaOp) { pass(0, times(g, b)), pass(1, times(g, a)), pass(2, g); })
        .Case([&](DivFOp) {
          const Value share = over(g, b);
          pass(0, share);
          pass(1, minus(times(share, y)));
        })
        .Case([&](arith::SelectOp) { pass(1, g, a), pass(2, g, negate(a)); })
        .Case<MaximumFOp, MinimumFOp, MaxNumFOp, MinNumFOp>([&](Operation *) {
          const unsigned tied = varying.contains(op->getOperand(0)) ? 1 : 0;
          const Value takesOther = compare(Compare::UNE, y, tied == 1 ? b : a);
          pass(1 - tied, g, takesOther);
          pass(tied, g, negate(takesOther));
        })
        .Case([&](AbsFOp) {
          const Value zero = real(0), isNegative = compare(Compare::OLT, a, zero);
          const Value term = make<arith::SelectOp>(isNegative, minus(g), g);
          pass(0, term, compare(Compare::UNE, a, zero));
        })
        .Case([&](ExpOp) { passSlope(y); })
        .Case([&](Exp2Op) { passSlope(times(y, real(ln2))); })
        .Case([&](LogOp) { pass(0, over(g, a)); })
        .Case([&](Log2Op) { pass(0, over(g, times(a, real(ln2)))); })
        .Case([&](TanhOp) {
          const Value negative = minus(y);
          passSlope(make<FmaOp>(negative, y, real(1)));
        })
        .Case([&](SqrtOp) { pass(0, over(g, make<AddFOp>(y, y))); })
        .Case([&](RsqrtOp) { passSlope(over(times(y, real(-0.5)), a)); })
        .Case([&](SinOp) { passSlope(make<CosOp>(a)); })
        .Case([&](CosOp) { passSlope(minus(make<SinOp>(a))); })
        .Case([&](ErfOp) {
          const Value bell = make<ExpOp>(minus(times(a, a)));
          passSlope(times(bell, real(2 * std::numbers::inv_sqrtpi)));
        })
        .Case([&](PowFOp) {
          const Value zero = real(0), lower = make<PowFOp>(a, make<SubFOp>(b, real(1)));
          const Value ofBase = times(g, times(b, lower));
          pass(0, ofBase, compare(Compare::UNE, b, zero));
          const Value ofExponent = times(g, times(y, make<LogOp>(a)));
          pass(1, ofExponent, compare(Compare::UNE, a, zero));
        });
  }

  Block &block;
  ValueRange tables;
  IRMapping copies;
  OpBuilder builder;
  Location location;
  /// What needs a gradient, and what would if all tables did.
  DenseSet<Value> wanted, varying;
  DenseMap<Value, Adjoint> adjoints;
};

} // namespace

SmallVector<Value> tablesOf(Region &region) {
  if (region.empty())
    return {};
  DenseSet<Value> reached{region.front().getTerminator()->getOperand(0)};
  for (Operation &op : llvm::reverse(region.front().without_terminator()))
    if (reached.contains(op.getResult(0)))
      reached.insert_range(smoothOperands(&op));
  SetVector<Value> tables;
  for (auto read : region.getOps<ir::ReadOp>())
    if (reached.contains(read.getResult()))
      tables.insert(read.getTensor());
  return llvm::to_vector(tables);
}

void buildPullback(Region &region, ValueRange tables, IRMapping tensors, Region &pullback) {
  const Reverser reverser(region, tables, std::move(tensors), pullback);
}

} // namespace sparse_attn::gradients

// Atomic sums in global memory.
#include "codegen/Distribute/Box.h"
#include "dialect/Tile/FixedSums.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

constexpr int64_t sumWordBytes = 4;
constexpr int64_t sumBytes = fixed::sumWords * sumWordBytes;
/// The columns that a quad adds at once.
constexpr int64_t runColumns = 16;

Val magnitudeOf(Val value) { return value.builder().make<math::AbsFOp>(value); }

void raiseTop(Thread &t, Access record, Val magnitude) {
  t.call("red_global_max", {}, {record.address, record.ok, bitsOf(t, magnitude, t.getF32Type())});
}

Val readInverseUnit(Thread &t, Access record) {
  return fixed::inverseUnitOf(t.compute(t.getI32Type(), "ld_global", std::to_string(sumWordBytes),
                                        {record.address, record.ok, t.i32(0)}));
}

void lower(Thread &t, AddOp op) {
  Access to = Box::elementAt(t, op.getTensor(), op.getIndices());
  to.ok = to.ok & t[op.getCondition()];
  Val value = t[op.getValue()];
  if (op.getSumming() == Summing::Floats)
    return t.call("red_global", {}, {to.address, to.ok, value});
  if (op.getSumming() == Summing::Magnitudes)
    return raiseTop(t, to, magnitudeOf(value));
  t.call(
      "red_global_rounded", {},
      {to.address + fixed::addHeaderWords * sumWordBytes, to.ok, value * readInverseUnit(t, to)});
}

/// Adds one of a thread's two rows of a tile.
class RowScatter {
public:
  RowScatter(Thread &t, ScatterOp op, Val half)
      : t(t), op(op), box(t, op), fragment(op.getValue()), half(half), thread(t.threadId()),
        firstColumn(t.warpOrigin(fragment, thread).second) {
    Val row = t.origin(fragment, thread).first + half * 8;
    entry = t.shuffle(t.extract(t[op.getGather()], 0), row % t.listSpan(box.rows()));
  }

  void addFloats() {
    if (runs() % 2 == 0)
      return addFloatsInLines();
    Val column = firstColumn + thread % 4 * 4;
    Access start = box.rowAt(entry, column, /*gathered=*/true);
    t.unrolled(runs(), [&](Val run) {
      Access to = box.along(start, column, run * runColumns);
      Values inputs{to.address, to.ok};
      llvm::append_range(inputs, termsOf(run));
      t.call("red_global_quad", {}, inputs);
    });
  }

  /// L2 adds whole lines a fifth faster. So two quads trade a run of each 32 columns, and then add
  /// 128 bytes of one quad's row, and 128 of the other's.
  void addFloatsInLines() {
    Val isSecond = differs(thread & 4, 0);
    Val other = t.shuffleXor(entry, 4);
    Val column = firstColumn + thread % 8 * 4;
    std::array starts{box.rowAt(select(isSecond, other, entry), column, /*gathered=*/true),
                      box.rowAt(select(isSecond, entry, other), column, /*gathered=*/true)};
    t.unrolled(runs() / 2, [&](Val line) {
      std::array<Values, 2> inputs;
      for (auto [start, own] : llvm::zip_equal(starts, inputs)) {
        Access to = box.along(start, column, line * (2 * runColumns));
        own = {to.address, to.ok};
      }
      Vals lefts = termsOf(line * 2);
      for (auto [left, right] : llvm::zip_equal(lefts, termsOf(line * 2 + 1))) {
        Val received = t.shuffleXor(select(isSecond, left, right), 4);
        inputs[0].push_back(select(isSecond, received, left));
        inputs[1].push_back(select(isSecond, right, received));
      }
      for (const Values &own : inputs)
        t.call("red_global_quad", {}, own);
    });
  }

  void findMagnitude() {
    auto larger = [&](Val x, Val y) { return t.make<arith::MaximumFOp>(x, y); };
    Val top = t.f32(0);
    for (int64_t run = 0; run < runs(); ++run)
      for (Val term : termsOf(t.i32(run)))
        top = larger(top, magnitudeOf(term));
    for (int64_t mask : {1, 2})
      top = larger(top, t.shuffleXor(top, mask));
    Access to = record();
    raiseTop(t, {to.address, to.ok & equal(thread % 4, 0)}, top);
  }

  void addFixed() {
    Access row = record();
    Val inverse = readInverseUnit(t, row);
    Val column = t[op.getIndices().back()] + firstColumn;
    Val start = row.address + ((column + thread % 4) * sumBytes).wideUnsigned() +
                fixed::scatterHeaderWords * sumWordBytes;
    auto tensor = op.getTensor().getDefiningOp<TensorOp>();
    Val columns = t.scalar(
        floorDiv(tensor.getSize(tensor.getType().getRank() - 1) - fixed::scatterHeaderWords,
                 fixed::sumWords));
    t.unrolled(runs(), [&](Val run) {
      Val ok = row.ok & (column + run * runColumns < columns);
      for (auto [i, term] : llvm::enumerate(termsOf(run)))
        t.call("red_global_rounded", {},
               {start + ((run * runColumns + i * 4) * sumBytes).wide(), ok, term * inverse});
    });
  }

private:
  int64_t runs() const { return fragment.width / runColumns; }
  Access record() { return box.rowAt(entry, t[op.getIndices().back()] * -1, /*gathered=*/true); }

  Vals termsOf(Val run) {
    Vals terms;
    for (int64_t i : {0, 1, 4, 5})
      terms.push_back(t.extract(t[op.getValue()], run * 8 + half * 2 + i));
    return terms;
  }

  Thread &t;
  ScatterOp op;
  Box box;
  Fragment fragment;
  Val half;
  Val thread;
  /// Of this thread's warp.
  Val firstColumn;
  Val entry;
};

void lower(Thread &t, ScatterOp op) {
  t.unrolled(2, [&](Val half) {
    RowScatter row(t, op, half);
    if (op.getSumming() == Summing::Floats)
      row.addFloats();
    else if (op.getSumming() == Summing::Magnitudes)
      row.findMagnitude();
    else
      row.addFixed();
  });
}

} // namespace

bool lowerAtomics(Thread &t, Operation *op) {
  return dispatch<AddOp, ScatterOp>(op, [&](auto typed) { lower(t, typed); });
}

} // namespace sparse_attn::tile

// A warp goes through a row three times: for the largest score and the target's mass, for the
// softmax's denominator, and for the terms. That is little beside the products that made the row.
#include "compiler/Tiling/Common/Import.h"
#include "compiler/Tiling/Loss/Parts.h"
#include "compiler/Tiling/Rows/RowOps.h"
#include "dialect/SparseAttn/Shapes.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

constexpr int64_t unroll = 4;
constexpr double minusInfinity = -std::numeric_limits<double>::infinity();

class RowDivergence {
public:
  /// `item` is the batch, the query within the chunk, and the group.
  RowDivergence(Builder &b, const ir::Divergence &op, const Chunk &chunk, Value target,
                Value scores, Vals item)
      : b(b), op(op), slots(op, /*ofTarget=*/false), target(target), scores(scores), item(item),
        row{item[0], item[1] + b.scalar(chunk.first), item[2]}, lane(b.id(Id::Thread)) {
    std::tie(begin, end) = slots.range(row);
    Values initial{b.f32(std::numeric_limits<float>::lowest()), b.f32(0)};
    Vals own = sweep(initial, [&](Val slot, Val held, Vals state) {
      return Values{maximum(state[0], scoreAt(slot, held)), state[1] + massAt(slot, held)};
    });
    top = reduceLanes(own[0], 1, warpSize, [](Val x, Val y) { return maximum(x, y); });
    mass = reduceLanes(own[1], 1, warpSize, plus);
    denominator = sum([&](Val slot, Val held) { return weightAt(slot, held); });
  }

  void writeLoss() {
    Val logDenominator = b.make<math::LogOp>(denominator);
    Val loss = sum([&](Val slot, Val held) {
      Val p = shareAt(slot, held);
      Val logQ = scoreAt(slot, held) - top - logDenominator;
      return select(equal(p, 0), b.f32(0), p * (b.make<math::LogOp>(p) - logQ));
    });
    Value result = importTensor(b, op.op->getResult(0));
    b.write(select(equal(mass, 0), b.f32(0), loss), result, indexIn(result), equal(lane, 0));
  }

  void writeSlopes(Value slopes) {
    Value tensor = importTensor(b, op.upstream);
    Val upstream = b.read(tensor, indexIn(tensor), b.f32(0));
    auto writeSlot = [&](Val slot) {
      Val held = (slot >= begin) & (slot < end) & slots.holds(row, slot) & differs(mass, 0);
      Val slope = weightAt(slot, held) / denominator - shareAt(slot, held);
      b.write(select(held, upstream * slope, b.f32(0)), slopes, indexOf(item, slot));
    };
    b.loop(lane, slots.gathers() ? end : b.scalar(slots.width()), b.i32(warpSize), writeSlot,
           unroll);
  }

private:
  Values indexIn(Value tensor) const {
    Values index{row.batch, row.query, row.group};
    index.resize(cast<MemRefType>(tensor.getType()).getRank());
    return index;
  }

  Vals sweep(ValueRange initial, Builder::Body<Values(Val, Val, Vals)> body) {
    return b.loop(
        begin + lane, end, b.i32(warpSize), initial,
        [&](Val slot, Vals state) { return body(slot, slots.holds(row, slot), std::move(state)); },
        unroll);
  }

  Val sum(Builder::Body<Val(Val, Val)> term) {
    Vals own = sweep(b.f32(0), [&](Val slot, Val held, Vals state) {
      return Values{state[0] + select(held, term(slot, held), b.f32(0))};
    });
    return reduceLanes(own[0], 1, warpSize, plus);
  }

  Val scoreAt(Val slot, Val held) {
    return b.read(scores, indexOf(item, slot), b.f32(minusInfinity), held);
  }

  Val weightAt(Val slot, Val held) { return b.make<math::ExpOp>(scoreAt(slot, held) - top); }

  /// Division is not exact, but a row of one entry must have no loss and no gradient.
  Val shareAt(Val slot, Val held) {
    Val own = massAt(slot, held);
    return select(equal(own, mass), b.f32(1), own / mass);
  }

  Val massAt(Val slot, Val held) {
    int64_t run = compiled(op.run()), groups = compiled(op.groupsPerRow());
    auto fold = [&](int64_t count, bool largest, Builder::Body<Val(Val)> term) {
      auto step = [&](Val i, Vals sofar) {
        return Values{largest ? b.make<arith::MaximumFOp>(sofar[0], term(i)) : sofar[0] + term(i)};
      };
      Val first = term(b.i32(0));
      return count == 1 ? first : b.loop(b.i32(1), b.i32(count), b.i32(1), first, step, unroll)[0];
    };
    return fold(run, op.poolMax, [&](Val member) {
      return fold(groups, /*largest=*/false, [&](Val group) {
        return b.read(target, {item[0], item[1], row.group * groups + group, slot * run + member},
                      b.f32(0), held);
      });
    });
  }

  Builder &b;
  const ir::Divergence &op;
  Slots slots;
  Value target, scores;
  Vals item;
  ScoreRow row;
  Val lane, begin, end;
  Val top, mass, denominator;
};

} // namespace

void buildDivergence(Builder &b, const ir::Divergence &divergence, Chunk &chunk,
                     const ChunkTensor &target, const ChunkTensor &scores,
                     const ChunkTensor &slopes) {
  ir::ScoresLayout layout = ir::layoutOfScores(divergence.scores);
  auto items = [&](const Expr &queries) {
    return std::vector<Expr>{layout.batch, queries, layout.groups};
  };
  StringRef title = divergence.upstream ? "gradient of a divergence" : "divergence";
  forEachItem(b, chunk, title, /*warps=*/1, items, [&](const Vals &item) {
    Value masses = target(b);
    RowDivergence row(b, divergence, chunk, masses, scores(b), item);
    if (divergence.upstream)
      row.writeSlopes(slopes(b));
    else
      row.writeLoss();
  });
}

} // namespace sparse_attn::tile

#include "compiler/Tiling/Epilogue.h"

#include "compiler/TilePasses.h"
#include "compiler/Tiling/Import.h"
#include "dialect/SparseAttn/Shapes.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

ValueRange partsOf(Operation *op) {
  if (auto merge = dyn_cast<ir::MergeOp>(op))
    return merge.getOuts();
  if (auto gate = dyn_cast<ir::GateOp>(op))
    return gate.getOuts();
  return {};
}

/// A gather pipeline with side columns has no shared memory left for the factors of an addition.
bool canAdd(ir::AttendOp attend) {
  auto schedule = attend->getAttrOfType<ScheduleAttr>(scheduleAttrName);
  return schedule && (schedule.getKind() != ScheduleKind::GatherPipeline ||
                      schedule.getDepth() == schedule.getValues());
}

/// Where an attend's results go.
struct Destination {
  explicit Destination(ir::AttendOp attend) : out(attend.getOut()), lse(attend.getLse()) {
    Operation *user = out.hasOneUse() ? *out.user_begin() : nullptr;
    if (!user || !fusesIntoAttends(user))
      return;
    bool isLast = true;
    for (Value part : partsOf(user)) {
      auto other = part.getDefiningOp<ir::AttendOp>();
      isLast = isLast && !attend->isBeforeInBlock(other);
      if (other->isBeforeInBlock(attend) && (!earlier || earlier->isBeforeInBlock(other)))
        earlier = other;
    }
    if (auto gate = dyn_cast<ir::GateOp>(user)) {
      logits = gate.getLogits()[out.use_begin()->getOperandNumber()];
    } else {
      // Each part's own log-sum-exp holds that of all parts so far.
      earlierLse = earlier ? earlier.getLse() : Value();
      lse = isLast ? user->getResult(1) : lse;
    }
    out = user->getResult(0);
  }

  Value out;
  Value lse;
  /// The part that wrote `out` last.
  ir::AttendOp earlier;
  Value earlierLse;
  Value logits;
};

} // namespace

bool fusesIntoAttends(Operation *op) {
  // Each part rounds the sum so far, and those errors add up.
  constexpr size_t mostParts = 8;
  ValueRange parts = partsOf(op);
  if (parts.empty() || parts.size() > mostParts)
    return false;
  return llvm::all_of(llvm::enumerate(parts), [&](auto part) {
    auto attend = part.value().template getDefiningOp<ir::AttendOp>();
    if (!attend || !part.value().hasOneUse() || (parts.size() > 1 && !canAdd(attend)))
      return false;
    if (auto merge = dyn_cast<ir::MergeOp>(op))
      return merge.getLses()[part.index()] == attend.getLse() && attend.getLse().hasOneUse();
    Value logits = cast<ir::GateOp>(op).getLogits()[part.index()];
    ir::TensorInfo info = ir::tensorInfo(logits);
    return isa<BlockArgument>(logits) &&
           (info.shape.size() == 3 || info.type == ir::tensorInfo(part.value()).type);
  });
}

void buildEpilogue(const Problem &problem, ScheduleAttr schedule, const WorkItem &item,
                   const Softmax &softmax) {
  Builder &b = item.batch.builder();
  ir::AttendOp attend = problem.attend;
  Destination to(attend);
  int64_t rows = schedule.getRows();
  bool gatesChannels = to.logits && ir::tensorInfo(to.logits).shape.size() == 4;
  auto readRow = [&](Value tensor, Val row) {
    return b.read(importTensor(b, tensor), {item.batch, item.query(row), item.head(row)}, b.f32(0));
  };

  // Gives the factor of this item's output, the log-sum-exp, and the factor of the earlier output.
  auto normalise = [&](Vals index, Vals in) {
    Vals logits;
    if (attend.getSinks())
      logits.push_back(b.read(importTensor(b, attend.getSinks()), item.head(index[0]), b.f32(0)));
    if (to.earlierLse)
      logits.push_back(readRow(to.earlierLse, index[0]));
    Val reference = in[0] * softmax.unit;
    Val top = reference;
    for (Val logit : logits)
      top = maximum(top, logit);
    // A sink may be infinite.
    auto weigh = [&](Val logit) {
      return select(equal(logit, top), b.f32(1), fastExp2((logit - top) * log2e));
    };
    Val share = logits.empty() ? b.f32(1) : weigh(reference);
    Val total = in[1] * share;
    for (Val logit : logits)
      total = total + weigh(logit);

    Val inverse = select(equal(total, 0), b.f32(0), fastReciprocal(total));
    if (to.logits && !gatesChannels)
      share = share * sigmoid(readRow(to.logits, index[0]));
    // For an empty row, the logarithm of 0 gives -inf.
    Values results{share * inverse, fused(fastLog2(total), b.f32(ln2), top)};
    if (to.earlier)
      results.push_back(to.earlierLse ? weigh(logits.back()) * inverse : b.f32(1));
    return results;
  };
  Vals totals =
      b.map({rows, 1}, {softmax.reference, b.reduce(Combiner::Sum, softmax.sums)}, normalise);

  Val output = b.make<ScaleRowsOp>(softmax.output, totals[0], /*rarely=*/false);
  SmallVector<int64_t> box{1, schedule.getQueries(), schedule.getHeads(), schedule.getValues()};
  Values indices{item.batch, item.firstQuery, item.firstHead, item.firstValue};
  b.add<StoreOp>(b.narrow(output, problem.element), importTensor(b, to.out), indices, box,
                 item.ownRows, Value(), to.earlier ? totals[2] : Value(),
                 gatesChannels ? importTensor(b, to.logits) : Value());

  if (to.lse.use_empty())
    return;
  Val lseRows = item.ownRows;
  if (schedule.getValues() < problem.values)
    lseRows = select(equal(item.firstValue, 0), lseRows ? lseRows : b.i32(rows), b.i32(0));
  b.add<StoreOp>(totals[1], importTensor(b, to.lse), ValueRange(indices).drop_back(),
                 ArrayRef(box).drop_back(), lseRows, Value(), Value(), Value());
}

} // namespace sparse_attn::tile

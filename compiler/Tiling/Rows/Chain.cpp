#include "compiler/Tiling/Rows/Chain.h"

#include "compiler/Tiling/Epilogue.h"
#include "compiler/Tiling/Rows/Rows.h"
#include "dialect/SparseAttn/Shapes.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

bool isStep(Operation *op) { return isa<ir::RmsNormOp, ir::RopeOp>(op); }

bool isSource(Operation *op) {
  auto pool = dyn_cast<ir::PoolOp>(op);
  return pool ? !ir::poolsScores(pool) : isa<ir::GateOp>(op) && !fusesIntoAttends(op);
}

/// The step that takes the rows of `tensor`, if nothing else uses them.
Operation *nextStep(Value tensor) {
  if (!tensor.hasOneUse())
    return nullptr;
  OpOperand &use = *tensor.use_begin();
  return isStep(use.getOwner()) && use.getOperandNumber() == 0 ? use.getOwner() : nullptr;
}

/// Whether it is only appended, or only quantised. The kernel that quantises a tensor can also
/// write it, but too late for any other kernel.
bool endsInSink(Value tensor) {
  if (tensor.hasOneUse() && isa<ir::AppendOp>(*tensor.user_begin()))
    return true;
  auto uses = llvm::make_filter_range(
      tensor.getUses(), [](OpOperand &use) { return !isa<ir::ReturnOp>(use.getOwner()); });
  if (!llvm::hasSingleElement(uses))
    return false;
  auto score = dyn_cast<ir::ScoreOp>(uses.begin()->getOwner());
  return score && score.usesFp8();
}

} // namespace

bool fusesIntoUser(Operation *op) {
  return (isStep(op) || isSource(op)) &&
         (nextStep(op->getResult(0)) || endsInSink(op->getResult(0)));
}

Value storageOf(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  if (!op || (!isa<ir::AttendOp, ir::MergeOp>(op) && !fusesIntoAttends(op)))
    return tensor;
  Value last = tensor;
  while (Operation *step = nextStep(last))
    last = step->getResult(0);
  return endsInSink(last) ? tensor : last;
}

Chain::Chain(Value tensor, bool computed) : input(tensor), result(tensor) {
  while (computed) {
    Operation *op = input.getDefiningOp();
    if (isSource(op)) {
      source = op;
      input = {};
      break;
    }
    steps.insert(steps.begin(), op);
    input = op->getOperand(0);
    computed = input.getDefiningOp() && fusesIntoUser(input.getDefiningOp());
  }
}

} // namespace sparse_attn::tile

#include "dialect/SparseAttn/Limits.h"
#include "dialect/SparseAttn/Verify.h"

using namespace mlir;

namespace sparse_attn::ir {
namespace {

bool isScalar(Type type) {
  return type.isSignlessInteger(1) || type.isSignlessInteger(32) || type.isSignlessInteger(64) ||
         type.isF32();
}

bool isIntegerArithmetic(Operation *op) {
  using namespace arith;
  return isa<AddIOp, SubIOp, MulIOp, DivSIOp, DivUIOp, RemSIOp, RemUIOp, FloorDivSIOp, CeilDivSIOp,
             MinSIOp, MinUIOp, MaxSIOp, MaxUIOp, ShLIOp, ShRSIOp, ShRUIOp, math::AbsIOp>(op);
}

bool isAllowed(Operation *op) {
  using namespace arith;
  using namespace math;
  return isIntegerArithmetic(op) || isa<ReadOp, ValueOp, ContainsOp, AccumulateOp, YieldOp>(op) ||
         isa<arith::ConstantOp, AndIOp, OrIOp, XOrIOp, CmpIOp, CmpFOp, arith::SelectOp, ExtSIOp,
             ExtUIOp, TruncIOp, SIToFPOp, UIToFPOp, FPToSIOp, AddFOp, SubFOp, MulFOp, DivFOp,
             NegFOp, MaximumFOp, MinimumFOp, MaxNumFOp, MinNumFOp>(op) ||
         isa<AbsFOp, ExpOp, Exp2Op, LogOp, Log2Op, TanhOp, SqrtOp, RsqrtOp, FloorOp, CeilOp, SinOp,
             CosOp, PowFOp, ErfOp, FmaOp>(op);
}

/// Flags make results undefined for some operands, and every backend must compute the same.
bool hasFlags(Operation *op) {
  if (auto real = dyn_cast<arith::ArithFastMathInterface>(op))
    return real.getFastMathFlagsAttr() &&
           real.getFastMathFlagsAttr().getValue() != arith::FastMathFlags::none;
  if (auto integer = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op))
    return integer.hasNoSignedWrap() || integer.hasNoUnsignedWrap();
  return op->hasAttr("isExact");
}

/// arith reads a signed i1 as 0 or -1, which surprises people and backends alike.
bool takesNumbers(Operation *op) {
  using enum arith::CmpIPredicate;
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return llvm::is_contained({slt, sle, sgt, sge}, compare.getPredicate());
  return isIntegerArithmetic(op) || isa<arith::SIToFPOp>(op);
}

LogicalResult verifyScalarOp(Operation *op) {
  if (!isAllowed(op))
    return op->emitOpError("is not one of the ops that a scalar region may hold");
  for (Type type : op->getResultTypes())
    if (!isScalar(type))
      return op->emitOpError("must give i1, i32, i64 or f32, but gives ") << type;
  if (hasFlags(op))
    return op->emitOpError("must have no fast-math, overflow or exact flag");
  if (takesNumbers(op) && op->getOperand(0).getType().isInteger(1))
    return op->emitOpError("must take i32 or i64, but takes i1; extend it with arith.extui");
  if (isa<arith::UIToFPOp>(op) && !op->getOperand(0).getType().isInteger(1))
    return op->emitOpError("must take i1, but takes ")
           << op->getOperand(0).getType() << "; use arith.sitofp";
  if (isa<arith::FPToSIOp>(op) && !op->getResult(0).getType().isInteger(32))
    return op->emitOpError("must give i32, but gives ") << op->getResult(0).getType();
  return success();
}

} // namespace

LogicalResult verifyScalarRegion(Region &region, StringRef description, TypeRange arguments,
                                 TypeRange results) {
  if (region.empty())
    return success();
  Operation *owner = region.getParentOp();
  Block &block = region.front();
  if (!llvm::equal(block.getArgumentTypes(), arguments))
    return owner->emitOpError() << description << " must take (" << arguments << "), but takes ("
                                << block.getArgumentTypes() << ")";
  // A planned region joins several of the user's.
  const size_t count = block.getOperations().size();
  const size_t most =
      size_t{limits::regionOps} * (isa<GradientOp>(owner) ? limits::backwardGrowth : 1);
  if (count > most && !isa<RangedOp, ListedOp, SelectOp>(owner))
    return owner->emitOpError() << description << " may hold at most " << most << " ops, but holds "
                                << count;
  // The block ends in a terminator, and yield is the only one allowed.
  for (Operation &op : block)
    if (failed(verifyScalarOp(&op)))
      return failure();
  if (!llvm::equal(block.back().getOperandTypes(), results))
    return block.back().emitOpError("must give (")
           << results << "), but gives (" << block.back().getOperandTypes() << ")";
  return success();
}

} // namespace sparse_attn::ir

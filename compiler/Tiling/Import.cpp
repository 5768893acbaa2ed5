#include "compiler/Tiling/Import.h"

#include "compiler/Tiling/Problem.h"
#include "dialect/SparseAttn/Shapes.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

constexpr arith::FastMathFlags approximate = arith::FastMathFlags::afn;

std::string temporaryName(OpResult result) {
  Operation *op = result.getOwner();
  return ("_result" + Twine(std::distance(op->getBlock()->begin(), op->getIterator())) + "_" +
          Twine(result.getResultNumber()))
      .str();
}

Val importRead(Builder &b, ir::ReadOp op, ValueRange operands) {
  ir::ReadOp::Adaptor read(operands, op);
  Val otherwise = read.getOtherwise() ? b(read.getOtherwise())
                                      : b.make<arith::ConstantOp>(b.getZeroAttr(op.getType()));
  return b.read(importTensor(b, op.getTensor()), read.getIndices(), otherwise,
                read.getCondition() ? b(read.getCondition()) : Val());
}

Val importContains(Builder &b, ir::ContainsOp op, ValueRange operands) {
  ir::ContainsOp::Adaptor contains(operands, op);
  Value list = importTensor(b, op.getList());
  auto compare = [&](Val slot, const Vals &found) {
    Values indices(contains.getIndices());
    indices.push_back(slot);
    return Values{found[0] | equal(b.read(list, indices, b.i32(-1)), b(contains.getKey()))};
  };
  return b.loop(b.i32(0), b(contains.getCount()), b.i32(1), b.i1(false), compare)[0];
}

} // namespace

Value importTensor(Builder &b, Value tensor) {
  ir::TensorInfo info = ir::tensorInfo(tensor);
  std::optional<std::string> name = ir::externalName(tensor);
  Alignment alignment = ir::alignmentOf(tensor);
  Strides strides = alignment == Alignment::Strided ? Strides::Strided : Strides::Contiguous;
  return b.tensor(name ? *name : temporaryName(cast<OpResult>(tensor)),
                  convertType(b.getContext(), info.type.value_or(ElementType::F32)), info.shape,
                  alignment == Alignment::Vectorised ? Strides::Vectorised : strides);
}

Val importOp(Builder &b, Operation *op, ValueRange operands) {
  if (auto value = dyn_cast<ir::ValueOp>(op))
    return b.scalar(value.getValueExpr(), value.getType());
  if (auto read = dyn_cast<ir::ReadOp>(op))
    return importRead(b, read, operands);
  if (auto contains = dyn_cast<ir::ContainsOp>(op))
    return importContains(b, contains, operands);
  Operation *copy = b.clone(*op);
  copy->setOperands(operands);
  // A program's integers wrap, whatever it promises: it is also evaluated outside its pattern.
  if (isa<arith::ArithIntegerOverflowFlagsInterface>(copy))
    copy->setAttr("overflowFlags",
                  b.getAttr<arith::IntegerOverflowFlagsAttr>(arith::IntegerOverflowFlags::none));
  return b(copy->getResult(0));
}

Vals importRegion(Builder &b, Region &region, ValueRange arguments) {
  IRMapping mapping;
  return importRegion(b, region, arguments, mapping);
}

Vals importRegion(Builder &b, Region &region, ValueRange arguments, IRMapping &mapping) {
  mapping.map(region.getArguments(), arguments);
  auto imported = [&](Operation &op) {
    return llvm::map_to_vector(op.getOperands(),
                               [&](Value operand) { return mapping.lookupOrDefault(operand); });
  };
  for (Operation &op : region.front().without_terminator())
    mapping.map(op.getResult(0), Value(importOp(b, &op, imported(op))));
  return b(imported(region.front().back()));
}

void requireItems(Builder &b, const Expr &count) {
  // A block's next item may lie a grid past the last one.
  b.add<RequireOp>(less(count, int64_t{1} << 30).str(),
                   "one call can take fewer than 2^30 tiles of queries; split the batch");
}

Val fastExp2(Val x) { return x.builder().make<math::Exp2Op>(x, approximate); }
Val fastLog2(Val x) { return x.builder().make<math::Log2Op>(x, approximate); }
Val fastReciprocal(Val x) { return x.builder().make<arith::DivFOp>(x.like(1), x, approximate); }

} // namespace sparse_attn::tile

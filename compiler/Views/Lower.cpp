#include "compiler/Views/Lower.h"

#include "compiler/Passes.h"
#include "dialect/SparseAttn/Views.h"

using namespace mlir;

namespace sparse_attn {

#define GEN_PASS_DEF_LOWERVIEWSPASS
#include "compiler/Passes.h.inc"

namespace views {
namespace {

/// The operand that indexes the batch axis of a tensor, or null.
OpOperand *batchIndexOf(Operation &op, const ir::Requests &requests) {
  auto hasBatch = [&](Value tensor) { return requests.isBatch(ir::tensorInfo(tensor).shape[0]); };
  if (auto read = dyn_cast<ir::ReadOp>(op); read && hasBatch(read.getTensor()))
    return &read.getIndicesMutable()[0];
  if (auto sum = dyn_cast<ir::AccumulateOp>(op);
      sum && hasBatch(sum.owner().getTables()[sum.getTable()]))
    return &sum.getIndicesMutable()[0];
  return nullptr;
}

void renumber(Block &region, const ir::Requests &requests) {
  BlockArgument batch = *llvm::find_if(
      region.getArguments(), [](Value argument) { return argument.getType().isInteger(32); });
  OpBuilder builder = OpBuilder::atBlockBegin(&region);
  auto request =
      ir::ValueOp::create(builder, batch.getLoc(), batch.getType(),
                          builder.getAttr<ir::ExprAttr>(Expr::name(std::string(ir::requestName))));
  batch.replaceAllUsesWith(request);
  for (Operation &op : region) {
    OpOperand *index = batchIndexOf(op, requests);
    if (!index)
      continue;
    builder.setInsertionPoint(&op);
    index->set(index->get() == request
                   ? Value(batch)
                   : arith::SubIOp::create(builder, op.getLoc(), index->get(), request));
  }
  if (request.use_empty())
    request.erase();
}

struct LowerViewsPass : impl::LowerViewsPassBase<LowerViewsPass> {
  void runOnOperation() override {
    getOperation()->walk([&](ir::ProgramOp program) {
      if (!program.getSpecializedAttr())
        return;
      if (ir::requestsOf(program))
        singleOutRequest(program);
      ir::ReportOp report = ir::reportOf(program);
      if (!report || report.getStrict().value_or(0).constantInteger() != 1)
        return;
      for (auto [list, keys] : ir::listsOf(program)) {
        OpBuilder builder(program.returnOp());
        ir::AuditOp::create(builder, list.getLoc(), list.getList(), list.getCounts(), keys);
      }
    });
  }
};

} // namespace

void singleOutRequest(ir::ProgramOp program) {
  const ir::Requests requests = *ir::requestsOf(program);
  const std::map<std::string, Expr> batchSize{
      {requests.batch, Expr::name(ir::hostName(requests.batch))}};
  for (Operation &op : program.block()) {
    if (isa<ir::RaggedOp, ir::LengthsOp>(op))
      continue;
    op.walk([&](Operation *nested) {
      for (NamedAttribute attribute : nested->getAttrDictionary())
        if (auto expr = dyn_cast<ir::ExprAttr>(attribute.getValue()))
          nested->setAttr(attribute.getName(),
                          ir::ExprAttr::get(op.getContext(), expr.getValue().replace(batchSize)));
    });
    for (Region &region : op.getRegions())
      if (!region.empty())
        renumber(region.front(), requests);
  }
}

} // namespace views
} // namespace sparse_attn

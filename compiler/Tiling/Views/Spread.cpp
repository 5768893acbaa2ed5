#include "compiler/Tiling/Views/Padding.h"
#include "compiler/Tiling/Views/Planner.h"
#include "compiler/Tiling/Views/Storage.h"
#include "compiler/Tiling/Views/Views.h"
#include "support/Plan.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

constexpr int64_t mostItems = int64_t{1} << 30;

Expr expressionOf(ScalarOp scalar) { return Expr::parse(scalar.getExpression()); }

/// Rewrites one kernel.
class Spreader {
public:
  Spreader(KernelOp kernel, const Expr &stageRounds, const RequestSizes &sizes, Planner &planner)
      : b(kernel.getLoc(), kernel), kernel(kernel), sizes(sizes), planner(planner),
        rounds(sizes.most(stageRounds)), items(Expr::parse(kernel.getBlocks())) {
    auto works = kernel.getOps<WorkOp>();
    work = works.empty() ? nullptr : *works.begin();
    if (auto count = work ? work.getCount().getDefiningOp<ScalarOp>() : nullptr)
      items = expressionOf(count);
    ownItems = sizes.ofRequest(items);
    if (Expr own = sizes.ofRequest(stageRounds); sizes.varies(own))
      ownItems = less(Expr::name(std::string(Plan::round)), own) * ownItems;
  }

  LogicalResult run() {
    Expr total = max(sizes.total(items), 0);
    b.add<RequireOp>(
        less(total.substitute({{std::string(Plan::round), int64_t{0}}}), mostItems).str(),
        "one call can take fewer than 2^30 items of work; split the batch");
    if (kernel.getRounds() != "1")
      kernel.setRounds(rounds.str());
    if (work && (sizes.varies(ownItems) || Expr::parse(kernel.getBlocks()) != items)) {
      // The total is only a bound, and blocks with nothing to do take time too.
      constexpr int64_t warpsInFourWaves = 256;
      total = min(total, Expr::name(std::string(Plan::multiprocessors)) *
                             (warpsInFourWaves / static_cast<int64_t>(kernel.getWarps())));
    }
    kernel.setBlocks(total.str());
    return work ? spreadWork() : spreadBlocks();
  }

private:
  size_t plan() { return planner.planFor(ownItems, rounds); }

  Val countAll() {
    return sizes.varies(ownItems) ? planner.itemsOfAll(b, plan())
                                  : b.scalar(sizes.batch() * ownItems);
  }

  /// Gives the request, and the item's number within it.
  std::pair<Val, Val> locate(Val item) {
    if (!sizes.varies(ownItems))
      return b.divide(item, ownItems);
    Val request = searchLast(b.scalar(sizes.batch()), item,
                             [&](Val number) { return planner.itemsBefore(plan(), number); });
    return {request, item - early(planner.itemsBefore(plan(), request))};
  }

  bool varies(ScalarOp scalar) const { return sizes.varies(sizes.ofRequest(expressionOf(scalar))); }

  SmallVector<ScalarOp> scalars() {
    SmallVector<ScalarOp> all;
    kernel.walk([&](ScalarOp scalar) { all.push_back(scalar); });
    return all;
  }

  /// The builder must be before all uses of those that vary.
  void evaluate(ArrayRef<ScalarOp> written, Val number) {
    Request request(b, sizes, number);
    for (ScalarOp scalar : written) {
      Expr own = sizes.ofRequest(expressionOf(scalar));
      OpBuilder::InsertionGuard guard(b);
      if (!sizes.varies(own)) {
        b.setInsertionPoint(scalar);
        scalar.replaceAllUsesWith(Value(b.scalar(own, scalar.getType())));
      } else if (Request::isCheap(own, sizes)) {
        scalar.replaceAllUsesWith(Value(request.evaluate(own, scalar.getType())));
      } else {
        scalar.replaceAllUsesWith(Value(planner.evaluate(plan(), number, own, scalar.getType())));
      }
    }
    for (ScalarOp scalar : written)
      scalar.erase();
  }

  LogicalResult spreadWork() {
    SmallVector<ScalarOp> written = scalars();
    b.setInsertionPoint(work);
    work.getCountMutable().assign(countAll());

    // What depends on the request moves into the items.
    Operation *first = &work.getBody()->front();
    DenseSet<Operation *> moved;
    for (Operation &op : llvm::make_early_inc_range(*kernel.getBody())) {
      auto depends = [&](Operation *nested) {
        auto scalar = dyn_cast<ScalarOp>(nested);
        bool found = (scalar && llvm::is_contained(written, scalar) && varies(scalar)) ||
                     llvm::any_of(nested->getOperands(), [&](Value operand) {
                       return moved.contains(operand.getDefiningOp());
                     });
        return found ? WalkResult::interrupt() : WalkResult::advance();
      };
      if (&op == work || !op.walk(depends).wasInterrupted())
        continue;
      if (!isMemoryEffectFree(&op))
        return op.emitOpError("depends on a request's length outside the kernel's tile.work");
      op.moveBefore(first);
      moved.insert(&op);
    }

    BlockArgument item = work.getBody()->getArgument(0);
    SmallVector<OpOperand *> uses(llvm::make_pointer_range(item.getUses()));
    b.setInsertionPointToStart(work.getBody());
    auto [request, own] = locate(b(item));
    for (OpOperand *use : uses)
      use->set(own);
    evaluate(written, request);
    return success();
  }

  /// Each block is one item.
  LogicalResult spreadBlocks() {
    SmallVector<ScalarOp> written = scalars();
    SmallVector<Operation *> body;
    SmallVector<IdOp> ids;
    for (Operation &op : *kernel.getBody())
      if (!isa<AllocOp>(op))
        body.push_back(&op);
    kernel.walk([&](IdOp id) { ids.push_back(id); });

    b.setInsertionPointToEnd(kernel.getBody());
    b.when(b.id(Id::Block) < countAll(), [&] {
      auto [request, own] = locate(b.id(Id::Block));
      written.push_back(b.add<ScalarOp>(b.getI32Type(), items.str()));
      for (IdOp id : ids)
        if (id.getKind() == Id::Block || id.getKind() == Id::Blocks)
          id.replaceAllUsesWith(id.getKind() == Id::Block ? Value(own) : written.back());
      for (Operation *op : body)
        op->moveBefore(b.getInsertionBlock(), b.getInsertionPoint());
      b.setInsertionPoint(written.back());
      evaluate(written, request);
    });
    return success();
  }

  Builder b;
  KernelOp kernel;
  WorkOp work;
  const RequestSizes &sizes;
  Planner &planner;
  Expr rounds;
  /// As the kernel was built, and for one request.
  Expr items;
  Expr ownItems;
};

LogicalResult checkRunsOnce(KernelOp kernel, const ir::Requests &requests) {
  auto check = [&](TensorOp tensor) -> WalkResult {
    for (int64_t axis = 0; axis < tensor.getType().getRank(); ++axis)
      if (tensor.getSize(axis).names().contains(requests.batch))
        return kernel.emitOpError("has no work for each request, but uses their tensor ")
               << tensor.getTensorName();
    return WalkResult::advance();
  };
  return failure(kernel.walk(check).wasInterrupted());
}

/// A limit that a builder set holds for each request.
void limitEachRequest(RequireOp require, const RequestSizes &sizes) {
  Expr condition = Expr::parse(require.getCondition());
  if (condition.kind() == Expr::Kind::Less)
    condition = less(sizes.most(condition.operands()[0]), condition.operands()[1]);
  require.setCondition(condition.str());
}

void useHostNames(Operation *module, const RequestSizes &sizes) {
  auto renamed = [&](StringRef text) { return sizes.forHost(Expr::parse(text)).str(); };
  module->walk([&](Operation *op) {
    if (auto kernel = dyn_cast<KernelOp>(op)) {
      kernel.setBlocks(renamed(kernel.getBlocks()));
      kernel.setRounds(renamed(kernel.getRounds()));
    } else if (auto require = dyn_cast<RequireOp>(op)) {
      require.setCondition(renamed(require.getCondition()));
    } else if (auto scalar = dyn_cast<ScalarOp>(op)) {
      scalar.setExpression(renamed(scalar.getExpression()));
    } else if (auto tensor = dyn_cast<TensorOp>(op)) {
      SmallVector<Attribute> texts;
      for (StringRef size : tensor.getSizes().getAsValueRange<StringAttr>())
        texts.push_back(StringAttr::get(op->getContext(), renamed(size)));
      tensor.setSizesAttr(ArrayAttr::get(op->getContext(), texts));
    }
  });
}

} // namespace

LogicalResult spreadOverRequests(ir::ProgramOp program) {
  if (!ir::requestsOf(program))
    return success();
  RequestSizes sizes(program);
  Planner planner(sizes);
  Block *module = program->getBlock();
  for (RequireOp require : module->getOps<RequireOp>())
    limitEachRequest(require, sizes);
  Expr rounds = 1;
  for (KernelOp kernel : module->getOps<KernelOp>()) {
    if (!kernel.getFollows())
      rounds = Expr::parse(kernel.getRounds());
    if (!Expr::parse(kernel.getBlocks()).names().contains(sizes.requests.batch)) {
      if (failed(checkRunsOnce(kernel, sizes.requests)))
        return failure();
      continue;
    }
    placeTensors(kernel, program, sizes);
    if (failed(Spreader(kernel, rounds, sizes, planner).run()))
      return failure();
  }
  Builder b(program.getLoc(), program);
  buildPadding(b, program, sizes);
  b.setInsertionPointToStart(module);
  planner.build(b);
  useHostNames(program->getParentOp(), sizes);
  return success();
}

} // namespace sparse_attn::tile

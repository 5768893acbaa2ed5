#include "dialect/SparseAttn/Views.h"

#include "dialect/SparseAttn/Selections.h"

using namespace mlir;

namespace sparse_attn::ir {
namespace {

ProgramOp programAround(Operation *op) {
  auto program = dyn_cast<ProgramOp>(op);
  return program ? program : op->getParentOfType<ProgramOp>();
}

/// The name in the first axis of an input: `B`, or for offsets `B + 1`.
std::string batchOf(Value tensor) {
  if (!isa<BlockArgument>(tensor))
    return "";
  const auto program = cast<ProgramOp>(tensor.getParentBlock()->getParentOp());
  const auto input =
      cast<InputAttr>(ProgramOp(program).getInputs()[cast<BlockArgument>(tensor).getArgNumber()]);
  const auto bound = boundByAxis(input.getShape().front().getValue());
  return bound ? bound->first : "";
}

void collectLists(Value pattern, const Expr &keys, SmallVector<std::pair<IndicesOp, Expr>> &lists) {
  Operation *op = pattern ? pattern.getDefiningOp() : nullptr;
  if (auto list = dyn_cast_if_present<IndicesOp>(op)) {
    if (!llvm::is_contained(lists, std::pair(list, keys)))
      lists.emplace_back(list, keys);
  } else if (isa_and_present<UnionOp, IntersectOp>(op)) {
    for (Value part : op->getOperands())
      collectLists(part, keys, lists);
  }
}

} // namespace

const Length *Requests::find(const Expr &size) const {
  const auto *found =
      llvm::find_if(lengths, [&](const Length &length) { return size.asName() == length.name; });
  return found == lengths.end() ? nullptr : found;
}

bool Requests::namesLength(const Expr &expr) const {
  const std::set<std::string> names = expr.names();
  return llvm::any_of(lengths, [&](const Length &length) { return names.contains(length.name); });
}

const Length *Requests::along(ArrayRef<Expr> shape) const {
  return shape.size() > 1 && isBatch(shape[0]) ? find(shape[1]) : nullptr;
}

std::optional<Requests> requestsOf(Operation *op) {
  Requests requests;
  Value counter;
  for (Operation &each : programAround(op).block()) {
    if (auto ragged = dyn_cast<RaggedOp>(each))
      requests.lengths.push_back({ragged.getDimension().str(), ragged, {}});
    else if (auto padded = dyn_cast<LengthsOp>(each))
      requests.lengths.push_back({padded.getDimension().str(), {}, padded});
    else if (!isa<ViewOp>(each))
      continue;
    // A view without `along` has a batch axis, and one with it follows its length.
    if (!counter)
      counter = each.getOperand(0);
  }
  if (!counter)
    return std::nullopt;
  requests.batch = batchOf(counter);
  return requests;
}

ViewOp viewOf(Value tensor) {
  if (auto append = tensor.getDefiningOp<AppendOp>())
    tensor = append.getView();
  return tensor.getDefiningOp<ViewOp>();
}

std::vector<Expr> storedShape(Value tensor) {
  std::vector<Expr> shape = tensorInfo(tensor).shape;
  const std::optional<Requests> requests =
      tensor.getDefiningOp() ? requestsOf(tensor.getDefiningOp()) : std::nullopt;
  if (const Length *length = requests ? requests->along(shape) : nullptr;
      length && length->ragged) {
    shape.erase(shape.begin());
    shape.front() = RaggedOp(length->ragged).getRows();
  }
  return shape;
}

Expr rowsOfAllRequests(Operation *op, ArrayRef<Expr> shape) {
  const std::optional<Requests> requests = requestsOf(op);
  const Length *length = requests ? requests->along(shape) : nullptr;
  return length && length->ragged ? RaggedOp(length->ragged).getRows() : shape[0] * shape[1];
}

Expr pageSizeOf(ViewOp view, ArrayRef<Expr> stored) {
  const std::optional<Expr> width = view.getIndexerFp8();
  return width ? floorDiv(stored[1], max(*width + 4, 1)) : stored[1];
}

int64_t pageSizeOf(ViewOp view) {
  return pageSizeOf(view, tensorInfo(view.getStored()).shape).constantInteger().value_or(1);
}

TensorInfo viewedInfo(ViewOp view, TensorInfo stored) {
  std::vector<Expr> &shape = stored.shape;
  if (view.isQuantised())
    stored.type.reset();
  if (const std::optional<Expr> width = view.getIndexerFp8())
    shape.push_back(*width);
  else if (view.getLatentFp8())
    shape.back() = *view.getLatentFp8();

  const Requests requests = *requestsOf(view);
  const Length *length = view.getAlong() ? requests.find(*view.getAlong()) : nullptr;
  if (!length)
    return stored;
  // The verifier asks about views that it has yet to check.
  if (length->ragged || shape.size() < 2)
    shape.insert(shape.begin(), Expr());
  shape[0] = Expr::name(requests.batch);
  shape[1] = *view.getAlong();
  if (const std::optional<Expr> stride = view.getStride()) {
    stored.tokens = shape[1];
    stored.stride = *stride;
    shape[1] = floorDiv(shape[1], *stride);
  }
  return stored;
}

AppendedRows rowsOf(AppendOp append) {
  const TensorInfo view = tensorInfo(append.getView());
  if (const std::optional<Expr> tokens = append.getNewTokens()) {
    const Expr first = floorDiv(max(tokensOfKeys(append.getView()) - *tokens, 0), view.stride);
    return {first, ceilDiv(*tokens, view.stride), first};
  }
  const Expr count = tensorInfo(append.getRows()).shape[1];
  return {view.shape[1] - count, count, 0};
}

ReportOp reportOf(Operation *op) {
  auto reports = programAround(op).getOps<ReportOp>();
  return reports.empty() ? nullptr : *reports.begin();
}

SmallVector<std::pair<IndicesOp, Expr>> listsOf(ProgramOp program) {
  SmallVector<std::pair<IndicesOp, Expr>> lists;
  for (AttentionOp attend : program.getOps<AttentionOp>())
    for (const KeySource &source : sourcesOf(attend))
      collectLists(source.pattern, tensorInfo(source.key).shape[1], lists);
  return lists;
}

Expr onHost(Operation *op, const Expr &expr) {
  const std::optional<Requests> requests = requestsOf(op);
  if (!requests)
    return expr;
  std::map<std::string, Expr> names{{requests->batch, Expr::name(hostName(requests->batch))}};
  for (const Length &length : requests->lengths)
    names[length.name] = Expr::name(hostName(length.name));
  return expr.replace(names);
}

} // namespace sparse_attn::ir

#include "compiler/Interpreter/Cost.h"

#include "dialect/SparseAttn/Selections.h"

namespace sparse_attn::interpreter {
namespace {

/// Of one element that goes through a region, a sort or a set.
constexpr double elementCost = 100;

double costOf(mlir::Operation *op, const Environment &environment, int64_t keys) {
  auto width = [&](mlir::Value tensor) { return double(environment.layoutOf(tensor).width()); };
  auto length = [&](mlir::Value tensor) { return double(environment.shapeOf(tensor)[1]); };
  if (auto attend = llvm::dyn_cast<ir::AttendOp>(op)) {
    double all = 0;
    for (const ir::KeySource &source : ir::sourcesOf(attend))
      all += length(source.key);
    return all * width(attend.getOut());
  }
  // A query's row reads all keys, and a key's row all queries.
  if (auto gradient = llvm::dyn_cast<ir::AttendGradOp>(op))
    return (length(gradient.getKey()) + length(gradient.getQuery())) *
           (width(gradient.getQuery()) + width(gradient.getUpstream()));
  if (auto score = llvm::dyn_cast<ir::ScoreOp>(op)) {
    auto heads = double(environment.shapeOf(score.getQuery())[2]);
    return length(score.getKey()) * (width(score.getQuery()) + heads * elementCost);
  }
  if (std::optional<ir::Selection> selection = ir::asSelection(op))
    return width(selection->scores) * elementCost;
  if (auto indices = llvm::dyn_cast<ir::IndicesOp>(op))
    return double(environment.shapeOf(indices.getList()).back()) * 20 * elementCost;
  if (auto blocks = llvm::dyn_cast<ir::BlocksOp>(op))
    return double(environment.shapeOf(blocks.getTable()).back()) * elementCost;
  // At worst, documents take turns token by token.
  if (llvm::isa<ir::DocumentsOp>(op))
    return double(keys) * elementCost / 4;
  return llvm::isa<ir::MaskOp>(op) ? double(keys) * elementCost : 0;
}

} // namespace

llvm::SetVector<mlir::Value> dependenciesOf(mlir::ValueRange values) {
  llvm::SetVector<mlir::Value> found(values.begin(), values.end());
  for (size_t i = 0; i < found.size(); ++i) {
    mlir::Operation *op = found[i].getDefiningOp();
    if (!op)
      continue;
    found.insert_range(op->getOperands());
    op->walk([&](ir::ReadOp read) { found.insert(read.getTensor()); });
  }
  return found;
}

double costOfRow(const Environment &environment, mlir::ValueRange values, int64_t keys) {
  llvm::DenseSet<mlir::Operation *> counted;
  double cost = 1;
  for (mlir::Value value : dependenciesOf(values))
    if (mlir::Operation *op = value.getDefiningOp(); op && counted.insert(op).second)
      cost += costOf(op, environment, keys);
  return cost;
}

int64_t affordableQueries(const Environment &environment, mlir::Value pattern, int64_t keys) {
  constexpr double budget = 2e10;
  double cost = pattern ? costOfRow(environment, pattern, keys) : 1;
  return int64_t(std::clamp(budget / cost, 16.0, 65536.0));
}

} // namespace sparse_attn::interpreter

#include "compiler/Views/ComputedKeys.h"

#include "dialect/SparseAttn/Shapes.h"

#include <llvm/ADT/StringMap.h>

using namespace mlir;

namespace sparse_attn::views {
namespace {

bool computesKeys(Operation *op) {
  return isa<ir::PoolOp, ir::RmsNormOp, ir::RopeOp>(op) &&
         !ir::tensorInfo(op->getResult(0)).querySide;
}

} // namespace

SmallVector<ComputedKeys> computedKeysOf(ir::ProgramOp program, const Expr &tokens) {
  SmallVector<ComputedKeys> found;
  llvm::StringMap<int> made;
  for (Operation &op : program.block()) {
    if (!computesKeys(&op))
      continue;
    const Value rows = op.getResult(0);
    if (ir::tokensOfKeys(rows) != tokens || rows.use_empty() ||
        (rows.hasOneUse() && isa<ir::RmsNormOp, ir::RopeOp>(*rows.user_begin())))
      continue;
    Value input = rows;
    while (Operation *source = input.getDefiningOp())
      input = source->getOperand(0);
    const std::string name = *ir::externalName(input) + "_cache";
    const int number = ++made[name];
    found.push_back({rows, number == 1 ? name : name + std::to_string(number)});
  }
  return found;
}

bool isOnlyRaw(Value input) {
  return !input.use_empty() && llvm::all_of(input.getUsers(), computesKeys);
}

} // namespace sparse_attn::views

#include "compiler/Interpreter/ScalarRegion.h"

#include "llvm/ADT/DenseSet.h"

namespace sparse_attn::interpreter {
namespace {

constexpr size_t indexArguments = 4;

/// The values that a decision depends on, but for those that depend on the score. In a mask that is
/// every float that matters.
llvm::DenseSet<mlir::Value> decidingValues(mlir::Block &block) {
  llvm::DenseSet<mlir::Value> deciding;
  for (mlir::Operation &op : llvm::reverse(block.without_terminator()))
    if (op.getNumResults() == 1 &&
        (op.getResult(0).getType().isInteger() || deciding.contains(op.getResult(0))))
      deciding.insert_range(op.getOperands());
  if (block.getNumArguments() == indexArguments)
    return deciding;

  llvm::DenseSet<mlir::Value> fromScore = {block.getArgument(0)};
  for (mlir::Operation &op : block.without_terminator()) {
    if (op.getNumResults() == 1 &&
        llvm::any_of(op.getOperands(), [&](mlir::Value v) { return fromScore.contains(v); })) {
      fromScore.insert(op.getResult(0));
      deciding.erase(op.getResult(0));
    }
  }
  return deciding;
}

ScalarRegion::Instruction roundToF32(size_t target) {
  return [target](ScalarRegion::Registers &registers, size_t count) {
    for (ScalarRegion::Scalar &lane : std::span(registers[target]).first(count))
      lane.real = float(lane.real);
  };
}

} // namespace

ScalarRegion::ScalarRegion(mlir::Region &region, Environment &environment)
    : firstIndex(region.getNumArguments() - indexArguments),
      headIsUsed(!region.getArgument(firstIndex + 1).use_empty()) {
  mlir::Block &block = region.front();
  llvm::DenseSet<mlir::Value> deciding = decidingValues(block);
  llvm::DenseMap<mlir::Value, size_t> registerOf;
  for (mlir::Value argument : block.getArguments())
    registerOf[argument] = registerCount++;
  for (mlir::Operation &op : block.without_terminator()) {
    std::vector<size_t> operands;
    for (mlir::Value operand : op.getOperands())
      // A tensor has no register.
      operands.push_back(registerOf.lookup(operand));
    if (auto add = llvm::dyn_cast<ir::AccumulateOp>(op)) {
      accumulations.push_back(
          {add.getTable(),
           operands.front(),
           {operands.begin() + 1, operands.begin() + 1 + std::ssize(add.getIndices())},
           add.getCondition() ? std::optional(operands.back()) : std::nullopt,
           environment.shapeOf(add.owner().getTables()[add.getTable()])});
      continue;
    }
    mlir::Value value = op.getResult(0);
    size_t target = registerOf[value] = registerCount++;
    instructions.push_back(makeInstruction(&op, operands, target, environment));
    if (value.getType().isF32() && deciding.contains(value))
      instructions.push_back(roundToF32(target));
  }
  result = registerOf.at(block.getTerminator()->getOperand(0));
}

const ScalarRegion::Register &ScalarRegion::evaluate(const Query &query,
                                                     std::span<const int64_t> keys,
                                                     Registers &registers) const {
  for (size_t lane = 0; lane < keys.size(); ++lane) {
    registers[firstIndex][lane].integer = query.batch;
    registers[firstIndex + 1][lane].integer = query.head;
    registers[firstIndex + 2][lane].integer = query.position;
    registers[firstIndex + 3][lane].integer = keys[lane];
  }
  for (const Instruction &instruction : instructions)
    instruction(registers, keys.size());
  return registers[result];
}

KeySet ScalarRegion::filterKeys(const Query &query, const KeySet &keys, int64_t stride) const {
  Registers registers(registerCount);
  llvm::SmallVector<int64_t, lanes> pending;
  KeySet kept;
  auto flush = [&] {
    for (auto [token, visible] : llvm::zip_first(pending, evaluate(query, pending, registers)))
      if (visible.integer)
        kept.append(token / stride, token / stride + 1);
    pending.clear();
  };
  for (KeyRange range : keys) {
    for (int64_t key = range.begin; key < range.end; ++key) {
      pending.push_back(key * stride + stride - 1);
      if (pending.size() == lanes)
        flush();
    }
  }
  flush();
  return kept;
}

void ScalarRegion::modifyScores(const Query &query, std::span<const int64_t> keys,
                                std::span<double> scores, Registers &registers) const {
  registers.resize(std::max(registers.size(), registerCount));
  for (size_t lane = 0; lane < keys.size(); ++lane)
    registers[0][lane].real = scores[lane];
  const Register &modified = evaluate(query, keys, registers);
  for (size_t lane = 0; lane < keys.size(); ++lane)
    scores[lane] = modified[lane].real;
}

void ScalarRegion::pullBack(const Query &query, std::span<const int64_t> keys,
                            std::span<const double> scores, std::span<double> gradients,
                            Registers &registers) const {
  registers.resize(std::max(registers.size(), registerCount));
  for (size_t lane = 0; lane < keys.size(); ++lane) {
    registers[0][lane].real = scores[lane];
    registers[1][lane].real = gradients[lane];
  }
  const Register &pulled = evaluate(query, keys, registers);
  for (size_t lane = 0; lane < keys.size(); ++lane)
    gradients[lane] = pulled[lane].real;
}

void ScalarRegion::forEachAddend(size_t table, size_t count, const Registers &registers,
                                 llvm::function_ref<void(int64_t, double)> add) const {
  for (const Accumulation &one : accumulations) {
    for (size_t lane = 0; lane < count && one.table == table; ++lane) {
      bool present = !one.condition || registers[*one.condition][lane].integer;
      int64_t place = 0;
      for (size_t axis = 0; axis < one.shape.size() && present; ++axis) {
        const int64_t index = registers[one.indices[axis]][lane].integer;
        present = index >= 0 && index < one.shape[axis];
        place = place * one.shape[axis] + index;
      }
      if (present)
        add(place, registers[one.term][lane].real);
    }
  }
}

} // namespace sparse_attn::interpreter

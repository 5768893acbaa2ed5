#include "compiler/Interpreter/RowProgram.h"

namespace sparse_attn::interpreter {

Step makeGate(ir::GateOp op, RowProgram &rows) {
  std::vector<std::pair<Slot, Slot>> parts;
  for (auto [out, logits] : llvm::zip(op.getOuts(), op.getLogits())) {
    Slot outSlot = rows.slotOf(out);
    parts.emplace_back(outSlot, rows.slotOf(logits));
  }
  return [parts, result = rows.slotOf(op.getResult())](Row, RowValues &values) {
    std::vector<double> &sum = values[result];
    llvm::fill(sum, 0);
    for (auto [out, logits] : parts) {
      // A logit serves one channel, or all those of a head.
      size_t channels = sum.size() / values[logits].size();
      for (size_t i = 0; i < sum.size(); ++i)
        sum[i] += values[out][i] / (1 + std::exp(-values[logits][i / channels]));
    }
  };
}

} // namespace sparse_attn::interpreter

#include "compiler/Interpreter/RowProgram.h"
#include "compiler/Interpreter/Softmax.h"

namespace sparse_attn::interpreter {

Step makeMerge(ir::MergeOp op, RowProgram &rows) {
  std::vector<std::pair<Slot, Slot>> parts;
  for (auto [out, lse] : llvm::zip(op.getOuts(), op.getLses())) {
    Slot outSlot = rows.slotOf(out);
    parts.emplace_back(outSlot, rows.slotOf(lse));
  }
  return [parts, out = rows.slotOf(op.getOut()), lse = rows.slotOf(op.getLse()),
          width = rows.environment().shapeOf(op.getOut()).back()](Row, RowValues &values) {
    for (int64_t head = 0; head < std::ssize(values[lse]); ++head) {
      // A part with an infinite sink takes all of the weight, as that sink does.
      double sink = minusInfinity;
      for (auto [partOut, partLse] : parts)
        if (std::isinf(values[partLse][head]))
          sink = std::max(sink, values[partLse][head]);
      Softmax softmax(std::span(values[out]).subspan(head * width, width), sink);
      for (auto [partOut, partLse] : parts)
        if (double logit = values[partLse][head]; !std::isinf(logit))
          softmax.add(logit, 1, values[partOut].data() + head * width);
      values[lse][head] = softmax.finish();
    }
  };
}

} // namespace sparse_attn::interpreter

#include "compiler/Interpreter/Select.h"

namespace sparse_attn::interpreter {

Step makeList(ir::ListOp op, RowProgram &rows) {
  ir::ListedSelection listed = ir::matchList(op).value();
  SelectionLayout layout(listed.selection, rows.environment());
  return [layout, run = listed.expanded ? layout.stride : 1, tail = listed.tailKind(),
          chosen = rows.slotOf(listed.selection.op->getResult(0)),
          indices = rows.slotOf(op.getIndices()), counts = rows.slotOf(op.getCounts()),
          width = rows.environment().shapeOf(op.getIndices()).back()](Row row, RowValues &values) {
    llvm::fill(values[indices], -1);
    for (int64_t group = 0; group < layout.groups; ++group) {
      KeySet keys = layout.keysOf(values[chosen], group, run);
      if (tail != ir::TailKind::None)
        keys = keys |
               tailAt(layout.tokens - layout.queries + row.query, run, tail == ir::TailKind::Own);
      int64_t count = 0;
      for (KeyRange range : keys)
        for (int64_t key = range.begin; key < range.end; ++key)
          values[indices][group * width + count++] = double(key);
      values[counts][group] = double(count);
    }
  };
}

} // namespace sparse_attn::interpreter

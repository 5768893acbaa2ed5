// What patterns demand, alone and of the op that uses them.

#include "dialect/SparseAttn/ShapeRules.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace sparse_attn::ir {

//===--- Patterns, alone ---===//

void ShapeRules::check(CausalOp op) {
  const Expr lag = op.getLag().value_or(0);
  builder.checkInteger(lag, "the lag");
  checkExtent(lag, "the lag");
}

void ShapeRules::check(TailOp op) { checkCompiled(op.getSize(), "the tail's pool size", 1); }

void ShapeRules::check(WindowOp op) {
  builder.checkInteger(op.getSize(), "the window");
  builder.require(less(0, op.getSize()),
                  "the window (" + op.getSize().str() + ") must be at least 1");
}

void ShapeRules::check(PrefixOp op) {
  if (op.getLengths())
    expect(op.getLengths(), "lengths", {"i32"}, {"[B]"});
  else
    builder.checkInteger(*op.getLength(), "the prefix");
}

void ShapeRules::check(DocumentsOp op) { expect(op.getIds(), "ids", {"i32"}, {"[B, N]"}); }

void ShapeRules::check(BlocksOp op) {
  expect(op.getTable(), "table", {"bool"}, {"[B, H, nq, nk]", "[B, nq, nk]"});
  for (const Expr &size : {op.getBlockQ(), op.getBlockK()})
    checkCompiled(size, "the block size", 1);
}

void ShapeRules::check(IndicesOp op) {
  if (!expect(op.getList(), "list", {"i32"}, {"[B, S, K]", "[B, S, X, K]"}))
    return;
  const Operand list(op.getList(), "list");
  checkExtent(list.shape.back(), "the width of " + list.name);
  if (!op.getCounts() ||
      !expect(op.getCounts(), "counts", {"i32"}, {list.shape.size() == 3 ? "[B, S]" : "[B, S, X]"}))
    return;
  const Operand counts(op.getCounts(), "counts");
  for (size_t axis = 0; axis < counts.shape.size(); ++axis)
    match("axis " + std::to_string(axis), counts, axis, list, axis);
  builder.hint(op.getCounts(), Content::Counts, list.shape.back());
}

void ShapeRules::check(ListedOp op) {
  if (!op->getParentOfType<ProgramOp>().getSpecializedAttr())
    builder.error("needs a specialised program");
}

//===--- Patterns, against the op that uses them ---===//

void ShapeRules::fit(Value pattern, Problem &problem) {
  if (problem.choosesCandidates &&
      isa<IndicesOp, TopKOp, TopPOp, ExpandOp, ChosenOp>(pattern.getDefiningOp()))
    return builder.error("among and forced must hold no list or selection, but hold " +
                         pattern.getDefiningOp()->getName().stripDialect().str());
  TypeSwitch<Operation *>(pattern.getDefiningOp())
      .Case<PrefixOp, DocumentsOp, BlocksOp, IndicesOp, ExpandOp, ChosenOp>(
          [&](auto op) { fitLeaf(op, problem); })
      .Case<TopKOp, TopPOp>([&](Operation *op) {
        const Selection selection = *asSelection(op);
        fitSelection(selection.scores, selection.k, /*run=*/1, problem);
      })
      .Case<UnionOp, IntersectOp>([&](Operation *op) {
        problem.hasUnion |= isa<UnionOp>(op);
        for (Value part : op->getOperands())
          fit(part, problem);
      });
}

void ShapeRules::fitLeaf(PrefixOp op, Problem &problem) {
  if (!op.getLengths())
    return;
  match("the batch size", Operand(op.getLengths(), "lengths"), 0, problem.query, 0);
  builder.hint(op.getLengths(), Content::PrefixLengths, problem.tokens);
}

void ShapeRules::fitLeaf(DocumentsOp op, Problem &problem) {
  const Operand ids(op.getIds(), "ids");
  match("the batch size", ids, 0, problem.query, 0);
  builder.requireEqual(ids.shape[1], "the length of " + ids.name, problem.tokens,
                       "that of " + problem.keyName);
  builder.hint(op.getIds(), Content::DocumentIds);
}

void ShapeRules::fitLeaf(BlocksOp op, Problem &problem) {
  const Operand table(op.getTable(), "table");
  const size_t rank = table.shape.size();
  match("the batch size", table, 0, problem.query, 0);
  if (rank == 4)
    checkHeadAxis(table, 1, problem.query);
  builder.requireEqual(table.shape[rank - 2], "the rows of " + table.name,
                       ceilDiv(problem.query.shape[1], op.getBlockQ()), "the blocks of queries");
  builder.requireEqual(table.shape[rank - 1], "the columns of " + table.name,
                       ceilDiv(problem.tokens, op.getBlockK()), "the blocks of keys");
  builder.hint(op.getTable(), Content::Blocks);
}

void ShapeRules::fitLeaf(IndicesOp op, Problem &problem) {
  const Operand list(op.getList(), "list");
  match("the batch size", list, 0, problem.query, 0);
  match("the length", list, 1, problem.query, 1);
  if (list.shape.size() == 4)
    checkHeadAxis(list, 2, problem.query);
  if (auto pools = op.getList().getDefiningOp<ListPoolsOp>())
    builder.hint(pools.getList(), Content::Indices, problem.entries * pools.getStride());
  else
    builder.hint(op.getList(), Content::Indices, problem.entries);
  problem.hasList = true;
  problem.listSlots = problem.listSlots + list.shape.back();
}

void ShapeRules::fitLeaf(ExpandOp op, Problem &problem) {
  const Selection selection = *asSelection(op.getSelection().getDefiningOp());
  builder.requireEqual(problem.stride, "under expand, the stride of " + problem.keyName, 1,
                       "that of tokens");
  fitSelection(selection.scores, selection.k, layoutOfScores(selection.scores).stride, problem);
}

void ShapeRules::fitLeaf(ChosenOp op, Problem &problem) {
  auto select = op.getList().getDefiningOp<SelectOp>();
  fitSelection(select.getScores(), select.getK(), op.getRunAttr().getInt(), problem);
  if (op.getAmong()) {
    Problem candidates = candidatesOf(select.getScores());
    fit(op.getAmong(), candidates);
  }
}

void ShapeRules::fitSelection(Value scores, const Expr &k, const Expr &run, Problem &problem) {
  const Problem own = candidatesOf(scores);
  match("the batch size", own.query, 0, problem.query, 0);
  match("the length", own.query, 1, problem.query, 1);
  checkHeadAxis(own.query, 2, problem.query);
  const Expr stride = problem.stride * run;
  builder.requireEqual(own.stride, "without expand, the stride of " + own.keyName, stride,
                       "that of " + problem.keyName);
  builder.requireEqual(own.tokens, "the tokens of " + own.keyName, problem.tokens,
                       "those of " + problem.keyName);
  problem.hasList = true;
  problem.listSlots = problem.listSlots + k * run;
}

} // namespace sparse_attn::ir

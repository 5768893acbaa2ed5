// The rules of storage views.

#include "dialect/SparseAttn/Limits.h"
#include "dialect/SparseAttn/ShapeRules.h"
#include "dialect/SparseAttn/Views.h"
#include "support/TensorView.h"

using namespace mlir;

namespace sparse_attn::ir {

bool ShapeRules::expectInput(Value tensor, StringRef role) {
  if (!isa<BlockArgument>(tensor))
    builder.error(role.str() + " must be an input, but is computed");
  return builder.ok();
}

void ShapeRules::checkWritten(Value input) {
  if (!input.hasOneUse())
    builder.error(*externalName(input) + " is written in place, so it must have no other use");
  builder.traits(input).written = true;
}

void ShapeRules::checkHostInteger(const Expr &value, const std::string &what) {
  builder.checkInteger(value, what);
  if (builder.requests()->namesLength(value))
    builder.error(what + " (" + value.str() + ") must be the same for all requests");
  builder.requireBetween(value, what, -limits::extent, limits::extent);
}

bool ShapeRules::checkLength(Operation *op, const Expr &dimension, StringRef role, int64_t extra) {
  const Value table = op->getOperand(0);
  if (!expectInput(table, role) || !expect(table, role, {"i32"}, {extra ? "[B + 1]" : "[B]"}))
    return false;
  const Requests &requests = *builder.requests();
  const Operand tensor(table, role);
  if (!builder.isDimension(Expr::name(requests.batch)) ||
      tensor.shape[0] != Expr::name(requests.batch) + extra)
    builder.error(role.str() + " must have the size B" + (extra ? " + 1" : "") +
                  ", where the dimension B counts the requests, but " + tensor.name + " has " +
                  tensor.shape[0].str());
  else if (!builder.isDimension(dimension) || requests.isBatch(dimension))
    builder.error("needs the name of a dimension other than the batch, but has " + dimension.str());
  else if (const Length *first = requests.find(dimension);
           first->ragged != op && first->padded != op)
    builder.error(dimension.str() + " has its lengths already");
  if (!builder.ok())
    return false;
  checkExtent(Expr::name(requests.batch), "the batch size");
  checkExtent(dimension, "the longest length");
  return true;
}

void ShapeRules::check(RaggedOp op) {
  if (!checkLength(op, op.getDimension(), "offsets", 1))
    return;
  checkHostInteger(op.getRows(), "the rows");
  checkExtent(op.getRows(), "the rows");
  builder.addCapacity(op.getDimension(), op.getRows());
  builder.hint(op.getOffsets(), Content::Offsets, op.getDimension());
  builder.traits(op.getOffsets()).contentTotal = op.getRows();
}

void ShapeRules::check(LengthsOp op) {
  if (!checkLength(op, op.getDimension(), "lengths", 0))
    return;
  checkHostInteger(op.getPlus().value_or(0), "plus");
  checkHostInteger(op.getLeast().value_or(0), "least");
  builder.hint(op.getLengths(), Content::Lengths, op.getDimension() - op.getPlus().value_or(0));
}

void ShapeRules::checkFormat(ViewOp op, size_t rowAxes) {
  const Operand stored(op.getStored(), "input");
  const StringRef type = declaredType(op.getStored());
  const std::string holds = stored.name + " holds " + type.str();
  if (int(bool(op.getScale())) + int(bool(op.getLatentFp8())) + int(bool(op.getIndexerFp8())) > 1)
    builder.error("may have only one of scale, latent_fp8 and indexer_fp8");
  else if ((type == "e4m3" || type == "i8") != bool(op.getScale()))
    builder.error("needs a scale for e4m3 and i8, and for nothing else, but " + holds);
  else if ((type == "u8") != op.hasRecords())
    builder.error("needs latent_fp8 or indexer_fp8 for u8, and for nothing else, but " + holds);
  else if (op.getIndexerFp8() && (!op.getPages() || stored.shape.size() != 2))
    builder.error("needs pages, and u8[pages, page * (D + 4)], for indexer_fp8");
  else if (op.isQuantised() && !op.getIndexerFp8() &&
           (stored.shape.size() == rowAxes || stored.shape.size() > rowAxes + 2))
    builder.error("needs quantised rows of the shape [D] or [G, D], but " + stored.name +
                  " has the rank " + std::to_string(stored.shape.size()));
  if (!builder.ok() || !op.isQuantised())
    return;

  const ArrayRef<Expr> row = ArrayRef(stored.shape).drop_front(rowAxes);
  for (const Expr &size : row)
    builder.compile(size);
  if (const Value scale = op.getScale()) {
    if (!expectInput(scale, "scale") ||
        !expect(scale, "scale", {"f32"}, {"[1]", row.size() == 1 ? "[D]" : "[G, D]"}))
      return;
    const Operand scales(scale, "scale");
    if (scales.shape != std::vector<Expr>{1} && scales.shape.size() != row.size())
      builder.error("scale must be f32[1] or f32[G, D], but " + scales.name + " has the size " +
                    scales.shape[0].str());
    else if (scales.shape != std::vector<Expr>{1})
      for (size_t axis = 0; axis < row.size(); ++axis)
        match("the size", scales, axis, stored, rowAxes + axis);
    builder.hint(scale, Content::Scales, type == "i8" ? 127 : 448);
    builder.preferVectorised(scale);
    return;
  }

  const Expr width = op.getLatentFp8() ? *op.getLatentFp8() : *op.getIndexerFp8();
  builder.checkInteger(width, "the channels");
  checkHeadSize(width, "the channels");
  builder.traits(op.getStored()).grain = 4;
  if (op.getIndexerFp8()) {
    builder.requireDivides(4, "the bytes of a scale", width, "the channels");
    builder.requireDivides(width + 4, "the bytes of a token", stored.shape[1], "those of a page");
    builder.hint(op.getStored(), Content::IndexerRecords, width);
    return;
  }
  const Expr groups = floorDiv(width, ViewOp::latentGroup);
  builder.requireBetween(groups, "the groups of 128 channels", 1, limits::headSize);
  builder.requireBetween(row.back(), "the bytes in a row of " + stored.name,
                         width * 2 - groups * (ViewOp::latentGroup - 4), limits::extent);
  builder.hint(op.getStored(), Content::LatentRecords, width);
}

void ShapeRules::checkRoom(ViewOp op, const Length &length) {
  const Operand stored(op.getStored(), "input");
  const Expr tokens = Expr::name(length.name), stride = op.getStride().value_or(1);
  const Expr batch = Expr::name(builder.requests()->batch);
  if (RaggedOp ragged = length.ragged) {
    builder.requireEqual(stored.shape[0], "the rows of " + stored.name,
                         floorDiv(ragged.getRows(), max(stride, 1)), "those of the ragged batch");
    return;
  }
  Expr rows = stored.shape[1];
  if (const Value pages = op.getPages()) {
    if (!expectInput(pages, "pages") || !expect(pages, "pages", {"i32"}, {"[B, W]"}))
      return;
    const Operand table(pages, "page table");
    const Expr page = pageSizeOf(op, stored.shape);
    builder.requireEqual(table.shape[0], "the batch size of " + table.name, batch, "the requests");
    checkCompiled(page, "the page size of " + stored.name, 1);
    checkExtent(stored.shape[0] * page, "the slots of " + stored.name);
    checkExtent(table.shape[1], "the width of " + table.name);
    builder.hint(pages, Content::Pages, stored.shape[0]);
    rows = table.shape[1] * page;
  } else {
    builder.requireEqual(stored.shape[0], "the batch size of " + stored.name, batch,
                         "the requests");
    checkExtent(rows, "the rows of " + stored.name);
  }
  if (length.isLeftPadded()) {
    builder.requireEqual(rows, "the rows of " + stored.name, tokens, "the padded length");
    return;
  }
  const Expr capacity = rows * stride + (stride - 1);
  builder.requireBetween(tokens, "the longest length in " + stored.name, 0, capacity);
  builder.addCapacity(tokens, min(capacity, limits::extent));
}

void ShapeRules::check(ViewOp op) {
  if (!expectInput(op.getStored(), "what is viewed"))
    return;
  const Operand stored(op.getStored(), "input");
  const Requests &requests = *builder.requests();
  const Length *length = op.getAlong() ? requests.find(*op.getAlong()) : nullptr;
  const size_t rowAxes = length && length->ragged ? 1 : 2;
  if (op.getAlong() &&
      (!length || op->isBeforeInBlock(length->ragged ? RaggedOp(length->ragged).getOperation()
                                                     : LengthsOp(length->padded).getOperation())))
    builder.error("along must name the dimension of an earlier 'ragged' or 'lengths', but is " +
                  op.getAlong()->str());
  else if (stored.shape.size() < rowAxes || stored.shape.size() - rowAxes + 2 > TensorView::maxRank)
    builder.error("needs " + std::to_string(rowAxes) + " to " + std::to_string(rowAxes + 6) +
                  " axes, but " + stored.name + " has " + std::to_string(stored.shape.size()));
  else if (op.getPages() && (!length || length->ragged || length->isLeftPadded()))
    builder.error("needs 'lengths' without left padding for pages");
  else if (op.getStride() && (!length || length->isLeftPadded()))
    builder.error("needs a length without left padding for a stride");
  else if (!length && !(requests.isBatch(stored.shape[0]) && builder.isDimension(stored.shape[0])))
    builder.error("the first axis of " + stored.name +
                  " must be the dimension that counts the requests, but is " +
                  stored.shape[0].str());
  if (builder.ok() && op.getStride())
    checkCompiled(*op.getStride(), "the stride", 1);
  if (builder.ok())
    checkFormat(op, rowAxes);
  if (builder.ok() && length)
    checkRoom(op, *length);
  if (llvm::any_of(op->getUsers(), llvm::IsaPred<ReturnOp>))
    builder.error("cannot be returned, since it is an input");
}

void ShapeRules::check(AppendOp op) {
  auto target = op.getView().getDefiningOp<ViewOp>();
  if (!target || !target.getAlong() || !op.getView().hasOneUse()) {
    builder.error("must append to a 'view' along a length, which has no other use");
    return;
  }
  if (!expect(op.getView(), "the view", {"float"}, {"[B, N, D]", "[B, N, G, D]"}))
    return;
  const Operand view(op.getView(), "view");
  if (!expect(op.getRows(), "rows", {"float"},
              {view.shape.size() == 3 ? "[B, S, D]" : "[B, S, G, D]"}))
    return;
  const Operand rows(op.getRows(), "rows");
  checkWritten(target.getStored());
  match("the batch size", rows, 0, view, 0);
  checkExtent(rows.shape[1], "the length of " + rows.name);
  for (size_t axis = 2; axis < view.shape.size(); ++axis) {
    match(axis + 1 == view.shape.size() ? "the head size" : "the heads", rows, axis, view, axis);
    checkCompiled(rows.shape[axis], "axis " + std::to_string(axis) + " of " + rows.name, 1);
    builder.compile(view.shape[axis]);
  }
  checkHeadSize(rows.shape.back(), "the head size of " + rows.name);
  if (const std::optional<Expr> tokens = op.getNewTokens()) {
    builder.checkInteger(*tokens, "the new tokens");
    checkExtent(*tokens, "the new tokens");
    match("the length", rows, 1, view, 1);
  }
  builder.preferVectorised(op.getRows());
  builder.preferVectorised(op.getView());
  if (llvm::any_of(op->getUsers(), llvm::IsaPred<ReturnOp>))
    builder.error("cannot be returned, since it is an input");
}

void ShapeRules::check(ReportOp op) {
  if (reportOf(op) != op)
    builder.error("may stand only once in a program");
  if (!expectInput(op.getStatus(), "status") || !expect(op.getStatus(), "status", {"i32"}, {"[1]"}))
    return;
  const Operand status(op.getStatus(), "status");
  builder.requireEqual(status.shape[0], "the size of " + status.name, 1, "one word");
  checkWritten(op.getStatus());
  builder.hint(op.getStatus(), Content::Status);
  const Expr strict = op.getStrict().value_or(0);
  builder.checkInteger(strict, "strict");
  builder.requireBetween(strict, "strict", 0, 1);
  builder.compile(strict);
}

} // namespace sparse_attn::ir

#include "dialect/SparseAttn/Shapes.h"

#include "dialect/SparseAttn/Selections.h"
#include "dialect/SparseAttn/Views.h"

#include "llvm/ADT/TypeSwitch.h"

#include <array>

using namespace mlir;

namespace sparse_attn::ir {
namespace {

using Role = Signature::Role;

constexpr std::array<llvm::StringLiteral, 3> alignmentNames{"strided", "contiguous", "vectorised"};

ProgramOp programOf(Value tensor) {
  return cast<ProgramOp>(tensor.getParentBlock()->getParentOp());
}

InputAttr declarationOf(BlockArgument input) {
  return cast<InputAttr>(programOf(input).getInputs()[input.getArgNumber()]);
}

/// The verifier asks about ops that it has yet to check, whose tensors may have too few axes.
Expr axisOf(const TensorInfo &info, size_t axis) {
  return axis < info.shape.size() ? info.shape[axis] : Expr(0);
}

/// Pools know their tokens. A query that is read as a key stands for itself.
Expr keyTokens(const TensorInfo &keys) {
  return keys.tokens && !keys.querySide ? *keys.tokens : axisOf(keys, 1);
}

Expr scoreTokens(const TensorInfo &scores) {
  return scores.role == Role::Scores ? *scores.tokens : scores.shape.back();
}

TensorInfo pooled(TensorInfo info, const Expr &stride, const Expr &window, bool split) {
  if (info.type == ElementType::F32) {
    info.tokens = scoreTokens(info);
    info.role = Role::Scores;
    info.querySide = true;
    info.shape.back() = floorDiv(info.shape.back(), stride);
  } else if (info.shape.size() > 1) {
    info.tokens = keyTokens(info);
    info.querySide = false;
    info.shape[1] = floorDiv(info.shape[1], stride);
    if (split)
      info.shape.back() = floorDiv(info.shape.back(), floorDiv(window, stride));
  }
  info.stride = info.stride * stride;
  return info;
}

/// Follows a tensor back to the inputs, visiting each op once.
class Inference {
public:
  TensorInfo of(Value tensor) {
    if (auto input = dyn_cast<BlockArgument>(tensor)) {
      TensorInfo info;
      info.type = parseElementType(declarationOf(input).getElementType());
      for (ExprAttr size : declarationOf(input).getShape())
        info.shape.push_back(size.getValue());
      return info;
    }
    if (auto found = known.find(tensor); found != known.end())
      return found->second;
    if (const Value primal = primalOf(tensor)) {
      const TensorInfo info = of(primal);
      return known[tensor] = info;
    }
    const unsigned result = cast<OpResult>(tensor).getResultNumber();
    const TensorInfo info =
        TypeSwitch<Operation *, TensorInfo>(tensor.getDefiningOp())
            .Case<AttendOp, MergeOp, ListOp, SelectOp, TokenListOp>(
                [&](auto op) { return infer(op, result); })
            .Case<PoolOp, ScoreOp, DeltaOp, RecallOp>([&](auto op) { return infer(op); })
            .Case<KlDivergenceOp, ListPoolsOp>([&](auto op) { return infer(op); })
            .Case([&](ViewOp op) { return viewedInfo(op, of(op.getStored())); })
            .Case([&](AppendOp op) { return of(op.getView()); })
            .Default([&](Operation *op) { return of(op->getOperand(0)); });
    return known[tensor] = info;
  }

private:
  static TensorInfo softmaxResult(TensorInfo out, unsigned result) {
    out.shape.resize(result == 0 ? 4 : 3);
    if (result == 1) {
      out.type = ElementType::F32;
      out.role = Role::LogSumExp;
    }
    return out;
  }

  TensorInfo infer(AttendOp op, unsigned result) {
    std::vector<Expr> shape = of(op.getQuery()).shape;
    shape.resize(3);
    shape.push_back(op.getValueDim().value_or(of(op.getValue()).shape.back()));
    return softmaxResult({{}, shape, Role::Values, 1, keyTokens(of(op.getKey())), true}, result);
  }

  TensorInfo infer(MergeOp op, unsigned result) {
    return softmaxResult(of(op.getOuts().front()), result);
  }

  TensorInfo infer(PoolOp op) {
    return pooled(of(op.getInput()), op.getStride(), op.windowSize(), op.getSplit());
  }

  TensorInfo infer(DeltaOp op) {
    TensorInfo info = softmaxResult(of(op.getOut()), 1);
    info.role = Role::Values;
    return info;
  }

  TensorInfo infer(RecallOp op) {
    std::vector<Expr> shape = of(op.getList()).shape;
    shape.back() = floorDiv(op.getTokens(), op.getStride());
    return {ElementType::F32, shape, Role::Scores, op.getStride(), op.getTokens(), true};
  }

  TensorInfo infer(ScoreOp op) {
    const TensorInfo query = of(op.getQuery()), key = of(op.getKey());
    std::vector<Expr> shape{axisOf(query, 0), axisOf(query, 1)};
    if (op.getGroups() || key.shape.size() == 4)
      shape.push_back(op.getGroups().value_or(axisOf(key, 2)));
    shape.push_back(axisOf(key, 1));
    return {ElementType::F32, shape, Role::Scores, key.stride, keyTokens(key), true};
  }

  TensorInfo infer(KlDivergenceOp op) {
    TensorInfo info = of(op.getScores());
    info.role = Role::Losses;
    info.shape.pop_back();
    return info;
  }

  TensorInfo infer(ListPoolsOp op) {
    const TensorInfo list = of(op.getList());
    TensorInfo info = listResult(list, floorDiv(list.shape.back(), op.getStride()), false);
    info.stride = info.stride * op.getStride();
    info.querySide = list.querySide;
    return info;
  }

  /// Rows of `width` integers, or their counts.
  static TensorInfo listResult(TensorInfo like, const Expr &width, bool counts) {
    like.type = ElementType::I32;
    like.role = counts ? Role::Counts : Role::Indices;
    like.querySide = true;
    like.shape.back() = width;
    if (counts && like.shape.size() > 1)
      like.shape.pop_back();
    return like;
  }

  TensorInfo selected(Value scores, const Expr &width, bool counts) {
    TensorInfo info = of(scores);
    info.tokens = scoreTokens(info);
    return listResult(info, width, counts);
  }

  static TensorInfo expanded(TensorInfo list, const Expr &run, TailKind tail, bool counts) {
    Expr width = list.shape.back() * run;
    if (tail != TailKind::None)
      width = tail == TailKind::Own ? width + run : width + run - 1;
    list.stride = 1;
    return listResult(list, width, counts);
  }

  TensorInfo infer(ListOp op, unsigned result) {
    const std::optional<ListedSelection> listed = matchList(op);
    if (!listed)
      return {ElementType::I32, {0}, Role::Indices, 1, {}, true};
    const Selection &selection = listed->selection;
    if (!listed->expanded)
      return selected(selection.scores, selection.k, result == 1);
    const TensorInfo list = selected(selection.scores, selection.k, /*counts=*/false);
    return expanded(list, list.stride, listed->tailKind(), result == 1);
  }

  TensorInfo infer(SelectOp op, unsigned result) {
    const Expr words = ceilDiv(of(op.getScores()).shape.back(), 32);
    return selected(op.getScores(), result == 2 ? words : op.getK(), result == 1);
  }

  TensorInfo infer(TokenListOp op, unsigned result) {
    return expanded(of(op.getList()), op.getStrideAttr().getInt(), op.getTail(), result == 1);
  }

  DenseMap<Value, TensorInfo> known;
};

/// The keys of the first op that reads the tensor as its query, perhaps after row-wise ops.
/// New rows that are appended lie as queries do.
Value keysMetBy(Value query) {
  Operation *first = nullptr;
  for (SmallVector<Value> pending{query}; !pending.empty();) {
    for (OpOperand &use : pending.pop_back_val().getUses()) {
      Operation *user = use.getOwner();
      if (use.getOperandNumber() != 0)
        continue;
      auto append = dyn_cast<AppendOp>(user);
      const bool meetsKeys = append ? !append.getNewTokens() : isa<AttentionOp, ScoreOp>(user);
      if (isa<RmsNormOp, RopeOp>(user))
        pending.push_back(user->getResult(0));
      else if (meetsKeys && (!first || user->isBeforeInBlock(first)))
        first = user;
    }
  }
  return first ? first->getOperand(1) : Value();
}

TensorInfo specialize(TensorInfo info, ProgramOp program) {
  if (!program.getSpecializedAttr())
    return info;
  const Specialization specialization = program.specialization();
  info.type = info.type.value_or(specialization.floatType);
  for (Expr &size : info.shape)
    size = size.substitute(specialization.symbols);
  info.stride = info.stride.substitute(specialization.symbols);
  if (info.tokens)
    info.tokens = info.tokens->substitute(specialization.symbols);
  return info;
}

} // namespace

TensorInfo tensorInfo(Value tensor) {
  Inference inference;
  TensorInfo info = inference.of(tensor);
  if (const Value keys = info.tokens ? Value() : keysMetBy(tensor)) {
    info.tokens = keyTokens(inference.of(keys));
    info.querySide = true;
  }
  return specialize(std::move(info), programOf(tensor));
}

StringRef declaredType(Value tensor) {
  const std::optional<ElementType> type = Inference().of(tensor).type;
  return type ? StringRef(nameOf(*type)) : "float";
}

ScoresLayout layoutOfScores(Value scores) {
  const TensorInfo info = tensorInfo(scores);
  const size_t rank = info.shape.size();
  return {rank > 2 ? info.shape[0] : 1,
          info.shape[rank > 2 ? 1 : 0],
          rank > 3 ? info.shape[2] : 1,
          info.shape.back(),
          info.stride,
          info.role == Role::Scores ? *info.tokens : info.shape.back()};
}

Expr tokensOfKeys(Value keys) { return keyTokens(tensorInfo(keys)); }

TensorInfo pooledInfo(Value input, const Expr &stride, const Expr &window, bool split) {
  return specialize(pooled(Inference().of(input), stride, window, split), programOf(input));
}

Value primalOf(Value gradient) {
  Operation *op = gradient.getDefiningOp();
  if (!isa_and_nonnull<GradientOp>(op) || isa<DeltaOp, RecallOp>(op))
    return {};
  const unsigned result = cast<OpResult>(gradient).getResultNumber();
  if (auto pullback = dyn_cast<PullbackOp>(op))
    for (auto [table, own] : llvm::zip(pullback.getTables(), pullback.getDTables()))
      if (own == gradient)
        return table;
  if (auto divergence = dyn_cast<KlDivergenceGradOp>(op))
    return divergence.getScores();
  if (auto score = dyn_cast<ScoreGradOp>(op))
    op = score.score();
  // Results come in the order of the operands. That of an absent one has no use.
  return op->getOperand(std::min(result, op->getNumOperands() - 1));
}

RopePositions positionsOf(RopeOp rope) {
  TensorInfo rows = tensorInfo(rope.getResult());
  if (rope.getTokens() || rope.getStride()) {
    rows.tokens = rope.getTokens();
    rows.querySide = rows.tokens.has_value();
    rows.stride = rope.getStride().value_or(1);
  }
  const Expr offset = rope.getOffset().value_or(0);
  if (rows.querySide && *rows.tokens != rows.shape[1])
    return {*rows.tokens - rows.shape[1] + offset, 1};
  return {offset, rows.stride};
}

std::optional<std::string> externalName(Value tensor) {
  if (auto input = dyn_cast<BlockArgument>(tensor))
    return declarationOf(input).getName().str();
  for (OpOperand &use : tensor.getUses())
    if (auto result = dyn_cast<ReturnOp>(use.getOwner()))
      return cast<StringAttr>(result.getNames()[use.getOperandNumber()]).str();
  return std::nullopt;
}

Expr valueWidthOf(AttentionOp attend) {
  return attend.getValueDim().value_or(tensorInfo(attend.getValue()).shape.back());
}

Expr scaleOf(AttentionOp attend) {
  if (std::optional<Expr> scale = attend.getScale())
    return *scale;
  const Expr root = Expr::apply(Expr::Kind::Sqrt, {tensorInfo(attend.getQuery()).shape.back()});
  return Expr::apply(Expr::Kind::Div, {1, root});
}

std::optional<Expr> scaleBucket(AttendOp attend) {
  if (!attend.getScore().empty())
    return std::nullopt;
  // A smaller scale could round to 0 in f32.
  return less(Expr::number(1e-30), scaleOf(attend));
}

Alignment alignmentOf(Value tensor) {
  if (ViewOp view = viewOf(tensor)) {
    const Alignment stored = alignmentOf(view.getStored());
    const int64_t width = tensorInfo(tensor).shape.back().constantInteger().value_or(1);
    return view.hasRecords() && width % 16 != 0 ? std::min(stored, Alignment::Contiguous) : stored;
  }
  if (std::optional<std::string> name = externalName(tensor)) {
    const Specialization specialization = programOf(tensor).specialization();
    const auto found = specialization.alignment.find(*name);
    return found == specialization.alignment.end() ? Alignment::Strided : found->second;
  }
  const TensorInfo info = tensorInfo(tensor);
  const std::optional<int64_t> width = info.shape.back().constantInteger();
  return width && *width * byteWidth(*info.type) % 16 == 0 ? Alignment::Vectorised
                                                           : Alignment::Contiguous;
}

StringRef alignmentName(Alignment alignment) {
  return alignmentNames[static_cast<size_t>(alignment)];
}

std::optional<Alignment> parseAlignmentName(StringRef name) {
  const auto *found = llvm::find(alignmentNames, name);
  if (found == alignmentNames.end())
    return std::nullopt;
  return static_cast<Alignment>(found - alignmentNames.begin());
}

} // namespace sparse_attn::ir

#include "dialect/SparseAttn/Shapes.h"

#include <array>

using namespace mlir;

namespace sparse_attn::ir {
namespace {

constexpr std::array<llvm::StringLiteral, 3> alignmentNames{"strided", "contiguous", "vectorised"};

ProgramOp programOf(Value tensor) {
  return cast<ProgramOp>(tensor.getParentBlock()->getParentOp());
}

InputAttr declarationOf(BlockArgument input) {
  return cast<InputAttr>(programOf(input).getInputs()[input.getArgNumber()]);
}

/// Follows one axis back to where it is declared. Following whole shapes would fork at each attend.
Expr sizeOf(Value tensor, size_t axis) {
  while (Operation *op = tensor.getDefiningOp()) {
    auto attend = dyn_cast<AttendOp>(op);
    if (!attend) {
      tensor = cast<MergeOp>(op).getOuts().front();
    } else if (axis < 3) {
      tensor = attend.getQuery();
    } else if (attend.getValueDim()) {
      return *attend.getValueDim();
    } else {
      // Only an input can be latent, with three axes.
      tensor = attend.getValue();
      if (auto input = dyn_cast<BlockArgument>(tensor))
        return declarationOf(input).getShape().back().getValue();
    }
  }
  return declarationOf(cast<BlockArgument>(tensor)).getShape()[axis].getValue();
}

} // namespace

TensorInfo tensorInfo(Value tensor) {
  TensorInfo info;
  size_t rank = 4;
  if (auto input = dyn_cast<BlockArgument>(tensor)) {
    info.type = parseElementType(declarationOf(input).getElementType());
    rank = declarationOf(input).getShape().size();
  } else if (const bool isLse = cast<OpResult>(tensor).getResultNumber() == 1; isLse) {
    info.type = ElementType::F32;
    rank = 3;
  }
  for (size_t axis = 0; axis < rank; ++axis)
    info.shape.push_back(sizeOf(tensor, axis));

  if (SpecializationAttr specialized = programOf(tensor).getSpecializedAttr()) {
    const Specialization specialization = specialized.getValue();
    info.type = info.type.value_or(specialization.floatType);
    for (Expr &size : info.shape)
      size = size.substitute(specialization.symbols);
  }
  return info;
}

std::optional<std::string> externalName(Value tensor) {
  if (auto input = dyn_cast<BlockArgument>(tensor))
    return declarationOf(input).getName().str();
  for (OpOperand &use : tensor.getUses())
    if (auto result = dyn_cast<ReturnOp>(use.getOwner()))
      return cast<StringAttr>(result.getNames()[use.getOperandNumber()]).str();
  return std::nullopt;
}

Expr scaleOf(AttendOp attend) {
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

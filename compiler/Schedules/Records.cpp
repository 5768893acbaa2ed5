#include "compiler/Schedules/Records.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

enum Field : uint8_t { Codes, Scales, Rest };

TensorOp fieldOf(TensorOp tensor, Field field) {
  return field < tensor.getFields().size() ? tensor.getFields()[field].getDefiningOp<TensorOp>()
                                           : nullptr;
}

} // namespace

std::optional<Records> Records::match(Builder &b, LoadOp keys, int64_t columns) {
  auto tensor = keys.getTensor().getDefiningOp<TensorOp>();
  TensorOp codes = fieldOf(tensor, Codes);
  TensorOp scales = fieldOf(tensor, Scales);
  if (!scales || tensor.getGroup() != slabBytes || codes.getStrides() != Strides::Vectorised ||
      codes.getType().getShape().back() != columns ||
      !isa<Float8E4M3FNType>(codes.getType().getElementType()) ||
      scales.getTensorName() != codes.getTensorName() ||
      scales.getOffset() != codes.getOffset() + columns)
    return std::nullopt;
  return Records(b, keys, columns);
}

Records::Records(Builder &b, LoadOp keys, int64_t columns)
    : b(&b), keys(keys), tensor(keys.getTensor().getDefiningOp<TensorOp>()), columns(columns),
      staging(
          b.alloc(1, {shapeOf(keys).rows, columns + pieceBytes, b.getType<Float8E4M3FNType>()})) {}

void Records::fetch(Slicer step) const {
  // The codes, and the piece after them.
  int64_t bytes = columns + pieceBytes;
  auto wider = cast<TensorOp>(Slicer(step).emit(fieldOf(tensor, Codes)));
  SmallVector<Attribute> sizes(wider.getSizes().getValue());
  sizes.back() = b->getStringAttr(Twine(bytes));
  wider.setSizesAttr(b->getArrayAttr(sizes));
  SmallVector<int64_t> shape(wider.getType().getShape());
  shape.back() = bytes;
  wider.getResult().setType(MemRefType::get(shape, wider.getType().getElementType()));
  step.bind(TensorOp(tensor).getResult(), wider.getResult());
  step.copy(keys, staging, Eviction::Normal);
}

void Records::copyRest(Slicer step, Value buffer) const {
  TensorOp rest = fieldOf(tensor, Rest);
  if (rest && rest.getType().getElementType() == shapeOf(buffer).element) {
    Value plain = step(rest.getResult());
    step.bind(TensorOp(tensor).getResult(), plain).copy(keys, buffer, Eviction::Normal);
  } else {
    step.copy(keys, buffer, Eviction::Normal, columns);
  }
}

} // namespace sparse_attn::tile

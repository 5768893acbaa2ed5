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
      partColumns(columns) {
  // Each part has a copy of the scales, for which a tight schedule has no room.
  if (columns % (2 * slabBytes) == 0 && !getenv("DECODE_WHOLE") &&
      !keys->getParentOfType<KernelOp>().getScheduleAttr().getTight())
    partColumns /= 2;
  staging = Ring(b, parts(),
                 {shapeOf(keys).rows, partColumns + pieceBytes, b.getType<Float8E4M3FNType>()});
}

void Records::takeBytes(Slicer &step, int64_t bytes) const {
  auto wider = cast<TensorOp>(Slicer(step).emit(fieldOf(tensor, Codes)));
  SmallVector<Attribute> sizes(wider.getSizes().getValue());
  sizes.back() = b->getStringAttr(Twine(bytes));
  wider.setSizesAttr(b->getArrayAttr(sizes));
  SmallVector<int64_t> shape(wider.getType().getShape());
  shape.back() = bytes;
  wider.getResult().setType(MemRefType::get(shape, wider.getType().getElementType()));
  step.bind(TensorOp(tensor).getResult(), wider.getResult());
}

void Records::prefetch(Slicer step) const {
  TensorOp rest = fieldOf(tensor, Rest);
  int64_t bytes = columns + pieceBytes;
  if (rest && rest.getStrides() == Strides::Vectorised)
    bytes += 2 * rest.getType().getShape().back();
  takeBytes(step, bytes);
  step.prefetch(keys, 0, bytes);
}

void Records::fetch(Slicer step, int64_t part) const {
  takeBytes(step, columns + pieceBytes);
  Value slot = b->make<AcquireOp>(staging.channel);
  // The last part's scales follow it in memory too.
  bool isLast = part + 1 == parts();
  step.copy(keys, b->view(staging.buffers, slot, 0, isLast ? 0 : partColumns),
            (getenv("DECODE_FIRST") ? Eviction::First : Eviction::Normal), part * partColumns);
  if (!isLast)
    step.copy(keys, b->view(staging.buffers, slot, partColumns),
              (getenv("DECODE_FIRST") ? Eviction::First : Eviction::Normal), columns);
  b->add<CommitOp>(staging.channel, slot);
}

void Records::unpack(int64_t part, Value buffers, Value slot) const {
  Value landed = b->make<WaitOp>(staging.channel);
  b->add<UnpackOp>(b->view(staging.buffers, landed),
                   b->view(buffers, slot, part * partColumns, partColumns));
  b->add<ReleaseOp>(staging.channel, landed);
}

void Records::copyRest(Slicer step, Value buffer) const {
  TensorOp rest = fieldOf(tensor, Rest);
  if (rest && rest.getType().getElementType() == shapeOf(buffer).element) {
    Value plain = step(rest.getResult());
    step.bind(TensorOp(tensor).getResult(), plain)
        .copy(keys, buffer, (getenv("DECODE_FIRST") ? Eviction::First : Eviction::Normal));
  } else {
    step.copy(keys, buffer, (getenv("DECODE_FIRST") ? Eviction::First : Eviction::Normal), columns);
  }
}

} // namespace sparse_attn::tile

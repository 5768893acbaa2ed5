// From e4m3 codes and their scales to 16-bit floats, without the slow conversion instructions.
//
// With its sign at bit 15 and its other bits at the end of the exponent and the start of the
// fraction, a code is a 16-bit float that is too small by a power of two, subnormals included.
#include "codegen/Distribute/Unpack.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

constexpr int64_t pieceWords = pieceBytes / 4;
/// The pieces that share a scale. Two lanes share a row, and take half of these each.
constexpr int64_t groupPieces = slabBytes / pieceBytes;

/// Multiplies codes by one scale.
class Scaler {
public:
  Scaler(Thread &t, Type element, Val scale) : t(t), element(element), scale(scale) {
    if (!element.isBF16())
      return;
    // Two bf16 hold enough of the scale for the product to be rounded once, all but exactly.
    high = pack(scale, scale);
    Val rest = scale - widen(high);
    low = pack(rest, rest);
    whole = pack(scale * 0x1p120, scale * 0x1p120);
  }

  /// Whether one bf16 holds the scale and the missing factor, as it does for the powers of two that
  /// many engines use.
  Val isShort() const { return equal(widen(whole) * 0x1p-120, scale); }

  /// Bytes `2 * half` and `2 * half + 1` of `codes`.
  Val pair(Val codes, int64_t half, bool scaleIsShort) const {
    // Extends each byte to 16 bits by its sign.
    Val spread =
        t.compute(t.getI32Type(), "permute_bytes", {}, {codes, t.i32(half == 0 ? 0x9180 : 0xb3a2)});
    if (!element.isBF16()) {
      Val small = (spread << 7) & both(0xbf80);
      return pack(widen(small) * (scale * 0x1p8), widen(small >> 16) * (scale * 0x1p8));
    }
    constexpr uint32_t twoTo120 = 0x7b80;
    Val negativeZero = both(0x8000);
    Val small = (spread << 4) & both(0x87f0);
    if (scaleIsShort)
      return multiplyAdd(small, whole, negativeZero);
    Val values = multiplyAdd(small, both(twoTo120), negativeZero);
    return multiplyAdd(values, high, multiplyAdd(values, low, negativeZero));
  }

private:
  Val both(uint32_t bits) const { return t.i32(static_cast<int32_t>(bits << 16 | bits)); }
  Val widen(Val bits) const { return t.compute(t.getF32Type(), "widen", typeWord(element), bits); }
  Val pack(Val first, Val second) const {
    return t.compute(t.getI32Type(), "pack", typeWord(element), {first, second});
  }
  Val multiplyAdd(Val a, Val b, Val addend) const {
    return t.compute(t.getI32Type(), "fma_bf16_pairs", {}, {a, b, addend});
  }

  Thread &t;
  Type element;
  Val scale;
  Val high;
  Val low;
  Val whole;
};

/// Eight lanes in a row have eight rows, so neither reads nor writes meet in a bank.
void lower(Thread &t, UnpackOp op) {
  MatrixShape shape = shapeOf(op.getBuffer());
  int64_t groups = shape.columns / slabBytes;
  Place from = t.place(op.getRecords());
  Place to = t.place(op.getBuffer());
  t.call("sync_warp", {}, {});
  Val thread = t.threadId();
  Val row = thread / warpSize * warpRows + thread % warpRows;
  Val half = thread % warpSize / warpRows;
  Val none = t.i32(0);
  t.loop(none, t.i32(groups), t.i32(1), [&](Val group) {
    Val bits = t.call(t.getI32Type(), "ld_shared", {},
                      from.address(row, none, t.i32(groups * groupPieces)) + group * 4);
    // A read cannot pass a write, so all come first.
    Vals pieces;
    for (int64_t i = 0; i < groupPieces / 2; ++i)
      t.call("ld_shared_quad", {},
             {pieces.emplace_back(t.array(pieceWords, t.getI32Type())),
              from.address(row, half * (groupPieces / 2), t.i32(i)) + group * from.slab()});
    Scaler scaler(t, shape.element, t.compute(t.getF32Type(), "as_float", {}, bits));
    auto write = [&](bool scaleIsShort) {
      for (int64_t i = 0; i < groupPieces; ++i) {
        Values inputs{to.address(row, none, t.i32(i)) + (group * 2 + half) * to.slab(), t.i1(true)};
        for (int64_t word = 0; word < pieceWords; ++word)
          inputs.push_back(
              scaler.pair(t.extract(pieces[i / 2], i % 2 * 2 + word / 2), word % 2, scaleIsShort));
        t.call("st_shared_quad", {}, inputs);
      }
    };
    if (shape.element.isBF16())
      t.when(
          t.call(t.getI1Type(), "any_lane", {}, ~scaler.isShort()), [&] { write(false); },
          [&] { write(true); });
    else
      write(false);
  });
  t.call("sync_warp", {}, {});
}

} // namespace

bool lowerUnpack(Thread &t, Operation *op) {
  return dispatch<UnpackOp>(op, [&](UnpackOp unpack) { lower(t, unpack); });
}

} // namespace sparse_attn::tile

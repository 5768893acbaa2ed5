// Tiles of consecutive keys in a paged cache.
#include "compiler/Tiling/Views/Storage.h"
#include "compiler/Tiling/Views/Views.h"

#include <numeric>

using namespace mlir;

namespace sparse_attn::tile {

int64_t tileGrain(Value tensor, int64_t rows) {
  ir::ViewOp view = ir::viewOf(tensor);
  return view && view.getPages() ? std::gcd(ir::pageSizeOf(view), rows) : 1;
}

std::string storageObstacle(Value tensor, int64_t rows, bool asCodes) {
  ir::ViewOp view = ir::viewOf(tensor);
  if (view && view.isQuantised() && !asCodes)
    return "the faster schedules for consecutive rows need them in bf16 or f16";
  // The swizzle repeats every 8 rows.
  if (view && view.getPages() && tileGrain(tensor, rows) % 8 != 0)
    return "the faster schedules for consecutive keys need pages of a multiple of 8 rows";
  return "";
}

std::optional<MissingKeys> MissingKeys::of(Value keys, Val first, int64_t count) {
  ir::ViewOp view = ir::viewOf(keys);
  if (!view || !view.getPages())
    return std::nullopt;
  Builder &b = first.builder();
  MissingKeys missing;
  int64_t page = missing.page = ir::pageSizeOf(view);
  missing.offset = first % page;
  Val end = minimum(first + count, b.scalar(ir::tensorInfo(keys).shape[1]));
  Val last = (maximum(end, 1) - 1) / page;
  for (int64_t done = 0; done <= (count + page - 2) / page; done += warpSize) {
    Val number = first / page + b.id(Id::Thread) % warpSize + done;
    missing.words.push_back(b.make<BallotOp>((number <= last) & ~hasPage(view, number)));
  }
  return missing;
}

Val MissingKeys::any() const {
  Val all = words.front();
  for (Val word : ArrayRef(words).drop_front())
    all = all | word;
  return differs(all, 0);
}

Val MissingKeys::has(Val column) const {
  Val bit = (offset + column) / page;
  Val word = words.front();
  for (int64_t i = 1; i < std::ssize(words); ++i)
    word = select(bit >= i * warpSize, words[i], word);
  return differs((word >> (bit % warpSize)) & 1, 0);
}

} // namespace sparse_attn::tile

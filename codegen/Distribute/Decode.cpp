#include "codegen/Distribute/Decode.h"

using namespace mlir;

namespace sparse_attn::tile {
namespace {

/// `count` neighbours in a row of a field, as f32. What is out of range is 0.
Vals readField(Thread &t, const Box &field, Val row, Val column, bool gathered, int64_t count) {
  Type element = field.element();
  int64_t bytes = field.elementBytes();
  Access start = field.rowAt(row, column, gathered);
  Vals values;
  if (!field.isVectorised() || count * bytes < 4) {
    for (int64_t i = 0; i < count; ++i) {
      Access from = field.along(start, column, t.i32(i));
      values.push_back(numberOf(
          t,
          t.compute(t.getI32Type(), "ld_global", std::to_string(bytes),
                    {from.address, start.ok & within(column + i, field.columns()), t.i32(0)}),
          element));
    }
    return values;
  }
  int64_t perAccess = std::min(count, pieceBytes / bytes);
  for (int64_t first = 0; first < count; first += perAccess) {
    int64_t wordCount = perAccess * bytes / 4;
    Val words = t.array(wordCount, t.getI32Type());
    t.call("ld_global_words", std::to_string(wordCount),
           {words, start.address + first * bytes, start.ok & within(column, field.columns())});
    for (int64_t i = 0; i < perAccess; ++i)
      values.push_back(
          numberOf(t, t.extract(words, i * bytes / 4) >> (i * bytes % 4 * 8), element));
  }
  return values;
}

} // namespace

void copyDecoded(Thread &t, const Box &box, Val row, Val column, bool gathered, Val to) {
  TensorOp tensor = box.info();
  ValueRange fields = tensor.getFields();
  int64_t count = pieceBytes / box.elementBytes();
  column = column + box.firstColumn();
  auto read = [&](Value field, Val at, int64_t length) {
    return readField(t, box.field(field), row, at, gathered, length);
  };
  Vals values = read(fields[0], column, count);
  if (fields.size() > 1) {
    auto group = static_cast<int64_t>(tensor.getGroup());
    Vals scales = read(fields[1], column / group, group == 1 ? count : 1);
    for (int64_t i = 0; i < count; ++i)
      values[i] = values[i] * scales[group == 1 ? i : 0];
  }
  if (fields.size() > 2) {
    Val past = column - box.field(fields[0]).columns();
    for (auto [value, plain] : llvm::zip_equal(values, read(fields[2], past, count)))
      value = select(past < 0, value, plain);
  }

  Values inputs{to, t.i1(true)};
  for (int64_t word = 0; word < 4; ++word)
    inputs.push_back(count == 4 ? bitsOf(t, values[word], box.element())
                                : t.compute(t.getI32Type(), "pack", typeWord(box.element()),
                                            {values[2 * word], values[2 * word + 1]}));
  t.call("st_shared_quad", {}, inputs);
}

} // namespace sparse_attn::tile

#include "compiler/Interpreter/Tensor.h"

#include "compiler/Interpreter/Vectors.h"
#include "support/Floats.h"

#include <algorithm>

namespace sparse_attn::interpreter {

Tensor::Tensor(Index shape, std::vector<double> elements) : unrounded(std::move(elements)) {
  view.rank = int(shape.size());
  int64_t stride = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    view.sizes[axis] = shape[axis];
    view.strides[axis] = stride;
    stride *= shape[axis];
  }
}

int64_t Tensor::offsetOf(Index index) const {
  int64_t offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis)
    offset += index[axis] * view.strides[axis];
  return offset;
}

double Tensor::at(Index index) const {
  return unrounded.empty() ? loadElement(view, index) : unrounded[offsetOf(index)];
}

void Tensor::readLine(Index index, std::span<double> line) const {
  if (line.empty())
    return;
  if (!unrounded.empty()) {
    std::copy_n(&unrounded[offsetOf(index)], line.size(), line.begin());
    return;
  }
  const std::byte *first = addressOf(view, index);
  int64_t stride = view.strides[view.rank - 1];
  if (stride == 1 && isFloat(view.type))
    return widen(first, view.type, line);
  for (int64_t i = 0; i < std::ssize(line); ++i)
    line[i] = loadElement(first + i * stride * byteWidth(view.type), view.type);
}

} // namespace sparse_attn::interpreter

#include "compiler/Interpreter/Tensor.h"

#include "compiler/Interpreter/Vectors.h"
#include "support/Floats.h"

#include <algorithm>
#include <numeric>

namespace sparse_attn::interpreter {

int64_t RowLayout::width() const {
  Index inner = Index(shape).subspan(axes);
  return std::accumulate(inner.begin(), inner.end(), int64_t{1}, std::multiplies());
}

Tensor::Tensor(const RowLayout &layout, RowSource source)
    : rowAxes(layout.axes), source(std::move(source)) {
  view.rank = int(layout.shape.size());
  int64_t stride = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    view.sizes[axis] = layout.shape[axis];
    view.strides[axis] = stride;
    stride *= layout.shape[axis];
  }
}

const double *Tensor::computed(Index index) const {
  const double *element = source(rowAxes == 2 ? index[0] * view.sizes[1] + index[1] : index[0]);
  for (size_t axis = rowAxes; axis < index.size(); ++axis)
    element += index[axis] * view.strides[axis];
  return element;
}

double Tensor::at(Index index) const {
  return source ? *computed(index) : loadElement(view, index);
}

void Tensor::readLine(Index index, std::span<double> line) const {
  if (line.empty())
    return;
  if (source) {
    std::copy_n(computed(index), line.size(), line.begin());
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

#pragma once

#include "support/TensorView.h"

#include <span>
#include <vector>

namespace sparse_attn::interpreter {

using Index = std::span<const int64_t>;

/// Something to read: a caller's tensor with any strides, or an unrounded intermediate result.
class Tensor {
public:
  explicit Tensor(const TensorView &view) : view(view) {}
  /// `elements` is contiguous.
  Tensor(Index shape, std::vector<double> elements);

  int rank() const { return view.rank; }
  int64_t size(int axis) const { return view.sizes[axis]; }

  /// Exact for every element type. The index must be in range.
  double at(Index index) const;
  double at(std::initializer_list<int64_t> index) const { return at(Index(index)); }
  /// The first elements along the last axis. `index` gives all the other axes.
  void readLine(Index index, std::span<double> line) const;

private:
  int64_t offsetOf(Index index) const;

  TensorView view;
  std::vector<double> unrounded;
};

/// Calls `visit(index, position)` for each line along the last axis of one query's elements, in
/// order. `position` counts the elements before the line. The rank is at least 3.
template <typename Visit>
void forEachLine(Index shape, int64_t batch, int64_t query, const Visit &visit) {
  std::array<int64_t, TensorView::maxRank> index{batch, query};
  size_t last = shape.size() - 1;
  int64_t lines = 1;
  for (size_t axis = 2; axis < last; ++axis)
    lines *= shape[axis];
  for (int64_t line = 0; line < lines; ++line) {
    visit(Index(index).first(last), line * shape[last]);
    for (size_t axis = last - 1; axis >= 2 && ++index[axis] == shape[axis]; --axis)
      index[axis] = 0;
  }
}

} // namespace sparse_attn::interpreter

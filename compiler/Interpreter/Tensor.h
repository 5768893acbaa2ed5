#pragma once

#include "compiler/Interpreter/Reference.h"

namespace sparse_attn::interpreter {

using Index = std::span<const int64_t>;
/// One row's elements of each tensor, contiguous.
using RowValues = std::vector<std::vector<double>>;

/// A tensor as rows: one for each batch and query, or for each batch and key.
struct RowLayout {
  std::vector<int64_t> shape;
  /// The leading axes that name a row: 2, or 1 if there is no batch axis.
  size_t axes = 2;

  int64_t batches() const { return axes == 2 ? shape[0] : 1; }
  int64_t queries() const { return shape[axes - 1]; }
  int64_t width() const;

  /// Calls `visit(index, position, length)` for each line along the last axis of one row, in order.
  /// `position` counts the row's elements before the line.
  template <typename Visit>
  void forEachLine(Row row, const Visit &visit) const {
    std::array<int64_t, TensorView::maxRank> index{row.batch};
    index[axes - 1] = row.query;
    size_t outer = std::max(shape.size() - 1, axes);
    int64_t length = shape.size() > axes ? shape.back() : 1;
    for (int64_t position = 0, end = width(); position < end; position += length) {
      visit(Index(index).first(outer), position, length);
      for (size_t axis = outer - 1; axis >= axes && ++index[axis] == shape[axis]; --axis)
        index[axis] = 0;
    }
  }
};

/// Something to read: a caller's tensor with any strides, or an intermediate result.
class Tensor {
public:
  /// Gives the contiguous elements of the row with this number.
  using RowSource = std::function<const double *(int64_t)>;

  explicit Tensor(const TensorView &view) : view(view) {}
  Tensor(const RowLayout &layout, RowSource source);

  int rank() const { return view.rank; }
  int64_t size(int axis) const { return view.sizes[axis]; }

  /// Exact for every element type. The index must be in range.
  double at(Index index) const;
  double at(std::initializer_list<int64_t> index) const { return at(Index(index)); }
  /// The first elements along the last axis. `index` gives all the other axes.
  void readLine(Index index, std::span<double> line) const;
  /// For keys and values. A latent tensor has no axis of groups.
  void readKey(int64_t batch, int64_t key, int64_t group, std::span<double> line) const {
    std::array index{batch, key, group};
    readLine(Index(index).first(rank() - 1), line);
  }

private:
  const double *computed(Index index) const;

  TensorView view;
  size_t rowAxes = 0;
  RowSource source;
};

} // namespace sparse_attn::interpreter

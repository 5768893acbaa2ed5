#pragma once

#include "compiler/Interpreter/Tensor.h"
#include "dialect/SparseAttn/Views.h"

namespace sparse_attn::interpreter {

/// The rows that one request has along a length.
struct Extent {
  int64_t origin = 0;
  int64_t length = 0;
  bool isBad = false;
  bool isTooLong = false;
};

/// One for each request.
std::vector<Extent> extentsOf(const ir::Length &length, const HostProblem &problem);

/// One request's rows of a view, in host memory.
class Storage {
public:
  /// `extent` counts tokens, and is null if the view has no `along`.
  Storage(ir::ViewOp view, const HostProblem &problem, int64_t request, const Extent *extent);

  int64_t rows() const { return rowCount; }
  /// The elements of a row, as the ops see them.
  int64_t width() const { return heads * channels; }
  /// The rows as [1, rows, ...], unless they are paged or quantised.
  std::optional<TensorView> slice() const;

  /// What the table says. The view must have pages.
  int64_t pageOf(int64_t row) const;
  bool hasRow(int64_t row) const;
  /// Codes times scales, not rounded; zeros for a row that it lacks.
  void read(int64_t row, std::span<double> values) const;
  void write(int64_t row, std::span<const double> values) const;
  /// Makes `values` what writing and reading them gives.
  void quantise(std::span<double> values) const;

private:
  /// Where one channel is, and what scales it.
  struct Element {
    std::byte *address;
    ElementType type;
    /// Null if nothing does.
    std::byte *scale = nullptr;
  };

  Element elementAt(int64_t row, int64_t number) const;
  /// For each element of a row that is about to be written.
  std::vector<float> scalesFor(std::span<const double> values) const;
  ElementType typeOf(int64_t number) const;

  TensorView stored;
  std::optional<TensorView> table, scales;
  bool isRagged = false, isIndexer = false;
  int64_t request, origin = 0, rowCount = 0, page = 1;
  int64_t heads = 1, channels = 1;
  /// In records: the channels that have codes, and how many share a scale.
  int64_t codes = 0, group = 0;
};

} // namespace sparse_attn::interpreter

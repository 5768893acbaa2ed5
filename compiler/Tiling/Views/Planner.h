#pragma once

#include "compiler/Tiling/Views/Request.h"

namespace sparse_attn::tile {

/// The kernel that runs first, and does for each request what the host does for a call without
/// views. It checks ragged offsets, counts work items, and evaluates expressions that would take a
/// kernel long.
///
/// A plan has a row of a table for each round, and a warp fills one. A row has some columns for
/// each request. The first holds the items of all earlier requests, and after the last request of
/// all.
class Planner {
public:
  explicit Planner(const RequestSizes &sizes);

  /// A plan for kernels with so many `items` for each request. `rounds` is for the host.
  size_t planFor(const Expr &items, const Expr &rounds);

  // For the kernel's current round.
  Val itemsOfAll(Builder &b, size_t plan) const;
  Val itemsBefore(size_t plan, Val request) const { return read(plan, 0, request); }
  Val evaluate(size_t plan, Val request, const Expr &expr, mlir::Type type);

  /// Adds the kernel, if there is anything for it to do, and sizes the table.
  void build(Builder &b);

private:
  struct Column {
    Expr value;
    mlir::Type type;
    int64_t first;
  };
  struct Rows {
    Expr items;
    Expr rounds;
    Expr first;
    std::vector<Column> columns;
    int64_t width = 1;
  };

  mlir::Value table(Builder &b) const;
  Val read(size_t plan, int64_t column, Val request) const;
  /// Gives the highest offset so far, and takes that of the requests before this warp's.
  Val readOffsets(const ir::Length &length, Request &request, Val number, Val highest) const;
  Val fill(const Rows &rows, Request request, Val row, Val number) const;

  const RequestSizes &sizes;
  std::vector<Rows> plans;
  Expr rowCount = 0;
};

} // namespace sparse_attn::tile

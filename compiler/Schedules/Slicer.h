#pragma once

#include "dialect/Tile/Builder.h"

#include <mlir/IR/IRMapping.h>

namespace sparse_attn::tile {

/// Recomputes values of a sequential kernel somewhere else.
///
/// A schedule says where the few values that it knows come from (the work item, the step, the
/// products), and asks for those that it needs (a box's indices, the weights, what is stored). The
/// slicer clones all that lies between, once. So a schedule never sees a mask, a score region or a
/// sink, and each role gets only the arithmetic that it uses.
///
/// What it has cloned is reused, so copy a slicer before going into a loop or a branch.
class Slicer {
public:
  /// Values from outside `scope` are used as they are.
  Slicer(Builder &b, mlir::Operation *scope) : b(&b), scope(scope) {}

  Slicer &bind(mlir::Value original, mlir::Value replacement);
  Slicer &bind(mlir::ValueRange originals, mlir::ValueRange replacements);
  Val operator()(mlir::Value original);
  Values operator()(mlir::ValueRange originals);
  /// Clones an op with effects.
  mlir::Operation *emit(mlir::Operation *op);

  /// Starts to copy the columns of `load` that fill `buffer`, from `first` on.
  CopyOp copy(LoadOp load, mlir::Value buffer, Eviction eviction, int64_t first = 0);
  /// The same by TMA, into `slot` of `buffers`, which `channel` guards.
  CopyOp fill(LoadOp load, mlir::Value buffers, mlir::Value channel, mlir::Value slot,
              Eviction eviction, int64_t first = 0);
  void prefetch(LoadOp load, int64_t first, int64_t columns);

private:
  std::pair<Values, llvm::SmallVector<int64_t>> columnsOf(LoadOp load, int64_t first,
                                                          int64_t columns);

  Builder *b;
  mlir::Operation *scope;
  mlir::IRMapping mapping;
};

} // namespace sparse_attn::tile

#pragma once

#include "compiler/Schedules/Slicer.h"

namespace sparse_attn::tile {

/// Gathers keys that are stored as FP8 records: codes, a scale for each 128, and plain columns.
/// Codes and scales land in a buffer of their own as they are, so no register waits for memory,
/// and the warp that copied a row then unpacks it.
class Records {
public:
  /// Empty unless `keys` loads aligned records whose codes are its first `columns`. Allocates.
  static std::optional<Records> match(Builder &b, LoadOp keys, int64_t columns);

  /// Starts to copy the codes and scales.
  void fetch(Slicer step) const;
  /// Starts to copy the columns after the codes.
  void copyRest(Slicer step, mlir::Value buffer) const;
  /// After a `tile.copy_wait`.
  void unpack(mlir::Value buffer) const { b->add<UnpackOp>(staging, buffer); }

private:
  Records(Builder &b, LoadOp keys, int64_t columns);

  Builder *b;
  LoadOp keys;
  TensorOp tensor;
  int64_t columns;
  mlir::Value staging;
};

} // namespace sparse_attn::tile

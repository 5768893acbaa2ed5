#pragma once

#include "compiler/Schedules/Parts.h"

namespace sparse_attn::tile {

/// Gathers keys that are stored as FP8 records: codes, a scale for each 128, and plain columns.
/// Codes and scales land in a ring of their own as they are, so no register waits for memory. A
/// step's columns come in parts, so that one is on its way while another is unpacked.
class Records {
public:
  /// Empty unless `keys` loads aligned records whose codes are its first `columns`. Allocates.
  static std::optional<Records> match(Builder &b, LoadOp keys, int64_t columns);

  void prefetch(Slicer step) const;
  int64_t parts() const { return columns / partColumns; }
  /// Starts to copy the codes and scales of a part.
  void fetch(Slicer step, int64_t part) const;
  /// Starts to copy the columns after the codes.
  void copyRest(Slicer step, mlir::Value buffer) const;
  /// Waits for the next part, which must be `part`, and writes its columns of a slot of `buffers`.
  void unpack(int64_t part, mlir::Value buffers, mlir::Value slot) const;

private:
  Records(Builder &b, LoadOp keys, int64_t columns);
  /// Has the keys load the first `bytes` of each record.
  void takeBytes(Slicer &step, int64_t bytes) const;

  Builder *b;
  LoadOp keys;
  TensorOp tensor;
  int64_t columns;
  int64_t partColumns;
  Ring staging;
};

} // namespace sparse_attn::tile

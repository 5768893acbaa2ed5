#pragma once

#include "compiler/Interpreter/Environment.h"
#include "compiler/Interpreter/KeySet.h"

namespace sparse_attn::interpreter {

/// The keys that each query of one attend reads. It runs the pattern ops as they are written.
class Selection {
public:
  struct Sizes {
    int64_t batches, queries, keys, heads;
  };

  struct CountedKeys {
    KeyRange range;
    int64_t repeats = 1;
  };

  Selection(ir::AttendOp op, Environment &environment);

  const Sizes &sizes() const { return attendSizes; }
  /// So many consecutive heads have the same keys. It divides the number of heads.
  int64_t sharingHeads() const { return sharing; }
  Query queryAt(Row row, int64_t head) const {
    return {row.batch, row.query, attendSizes.keys - attendSizes.queries + row.query, head};
  }
  /// Each key appears once.
  std::vector<CountedKeys> keysOf(const Query &query) const;

private:
  enum class Reading {
    Exact,
    /// Lists are taken as empty.
    WithoutLists,
    /// Masks and tables, whose cost follows the keys they are asked about, hold every key.
    UpperBound,
  };

  /// Gives those of some keys that are in a pattern.
  using Filter = std::function<KeySet(const Query &, const KeySet &, Reading)>;
  /// Gives the keys that a list names, sorted, with their repeats.
  using List = std::function<std::vector<int64_t>(const Query &)>;

  Filter make(mlir::Value pattern);
  Filter make(ir::CausalOp op);
  Filter make(ir::WindowOp op);
  Filter make(ir::PrefixOp op);
  Filter make(ir::DocumentsOp op);
  Filter make(ir::MaskOp op);
  Filter make(ir::BlocksOp op);
  Filter make(ir::IndicesOp op);
  Filter make(ir::UnionOp op);
  Filter make(ir::IntersectOp op);
  std::vector<Filter> makeAll(mlir::ValueRange patterns);
  /// Notes that the heads fall into so many groups with keys of their own, and returns the size of
  /// one.
  int64_t splitHeads(int64_t groups);

  Environment &environment;
  Sizes attendSizes;
  int64_t sharing;
  /// Empty for all keys.
  Filter filter;
  /// From left to right.
  std::vector<List> lists;
};

} // namespace sparse_attn::interpreter

#pragma once

#include "compiler/Interpreter/Select.h"

namespace sparse_attn::interpreter {

/// The keys that each query reads in one source of an attend, or the candidates of a selection. It
/// runs the pattern ops as they are written.
class Pattern {
public:
  struct Sizes {
    int64_t batches, queries, keys, heads;
    /// Keys may be pools of `stride` tokens each.
    int64_t stride, tokens;
  };

  struct CountedKeys {
    KeyRange range;
    int64_t repeats = 1;
  };

  static Sizes sizesOf(ir::AttentionOp op, mlir::Value key, const Environment &environment);
  /// The groups of a selection serve as heads.
  static Sizes sizesOf(const SelectionLayout &layout);

  /// A null `pattern` holds all keys. Adds the steps that it reads from to `rows`.
  Pattern(mlir::Value pattern, const Sizes &sizes, RowProgram &rows);

  const Sizes &sizes() const { return extent; }
  /// So many consecutive heads have the same keys. It divides the number of heads.
  int64_t sharingHeads() const { return sharing; }
  Query queryAt(Row row, int64_t head, const RowValues &values) const {
    return {row.batch, row.query, extent.tokens - extent.queries + row.query, head, &values};
  }
  KeySet keySetOf(const Query &query, KeyRange within = {0, INT64_MAX}) const;
  /// Each key appears once.
  std::vector<CountedKeys> keysOf(const Query &query, KeyRange within = {0, INT64_MAX}) const;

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
  /// Gives the keys that a list names, sorted, with their repeats; at least those among some keys.
  using List = std::function<std::vector<int64_t>(const Query &, const KeySet &)>;

  Filter make(mlir::Value pattern);
  Filter make(ir::CausalOp op);
  Filter make(ir::WindowOp op);
  Filter make(ir::PrefixOp op);
  Filter make(ir::DocumentsOp op);
  Filter make(ir::MaskOp op);
  Filter make(ir::BlocksOp op);
  Filter make(ir::IndicesOp op);
  Filter make(ir::TailOp op);
  /// Each entry of the selection stands for its tokens, if `expanded`.
  Filter makeChosen(mlir::Value selection, bool expanded);
  Filter make(ir::UnionOp op);
  Filter make(ir::IntersectOp op);
  std::vector<Filter> makeAll(mlir::ValueRange patterns);
  /// Notes that the heads fall into so many groups with keys of their own, and returns the size of
  /// one.
  int64_t splitHeads(int64_t groups);

  RowProgram &rows;
  Environment &environment;
  Sizes extent;
  int64_t sharing;
  /// Empty for all keys.
  Filter filter;
  /// From left to right.
  std::vector<List> lists;
};

} // namespace sparse_attn::interpreter

#pragma once

#include "runtime/Binding.h"
#include "runtime/Bounds.h"
#include "support/Plan.h"

namespace sparse_attn {

/// The values that a dimension or an integer parameter may take.
struct SymbolRange {
  std::string name;
  int64_t least = 0;
  int64_t most = 0;
};

/// What a caller has fixed. All other symbols follow the ranges, as binding would make them.
struct GivenSymbols {
  std::set<std::string> names;
  /// The caller passed tensors, which fix the dimensions in their shapes.
  bool tensors = false;
};

/// All valid problems that differ from one only in some dimensions and parameters. A contiguous
/// tensor stays contiguous, and any other keeps its strides. Refers to the signature.
class ProblemRange {
public:
  /// Throws Failure unless the largest problem is valid.
  ProblemRange(const Signature &signature, Problem problem, std::span<const SymbolRange> ranges,
               const GivenSymbols &given);

  struct Variant {
    Specialization specialization;
    /// A problem with its buckets, as large as was found.
    Problem witness;
  };

  /// Every variant that these problems need, and perhaps a few alignments that none does.
  std::vector<Variant> variants(const std::string &arch) const;

  /// Enough for each problem that the plan serves.
  size_t workspaceBytes(const Plan &plan, int multiprocessors) const;

private:
  /// The bounds of each range.
  using Box = std::vector<Bounds>;

  BoundedExpr bounded(const Expr &expr) const;
  /// Of the top corner of the box. Throws Failure if a shape has no value.
  Problem problemAt(const Box &box) const;
  bool isValid(const Box &box) const;
  bool mayBeValid(const Box &box) const;
  /// A box whose top corner is valid, for each combination of values of `keys`.
  std::vector<Box> findWitnesses() const;
  std::vector<Box> alignmentCases(const Box &witness) const;

  const Signature &signature;
  Problem problem;
  std::vector<std::string> names;
  Box whole;
  /// Each symbol as an expression of `names`.
  std::map<std::string, Expr> symbols;
  /// What tells variants apart, but for alignment: compiled symbols and buckets.
  std::vector<Expr> keys;
  std::vector<BoundedExpr> boundedKeys;
  std::vector<BoundedExpr> requirements;
};

} // namespace sparse_attn

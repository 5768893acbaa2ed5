#pragma once

#include "compiler/Compiler.h"

#include <algorithm>
#include <set>

namespace sparse_attn {

/// A query. The batch is 0 for a tensor that has no such axis, which includes a ragged one.
struct Row {
  int64_t batch = 0;
  int64_t query = 0;

  auto operator<=>(const Row &) const = default;
};

/// How many leading axes of a tensor name its rows: 2, or 1 if it has no batch axis.
inline size_t rowAxes(size_t rank, Signature::Role role) {
  const bool hasLines = role != Signature::Role::Counts && role != Signature::Role::Losses;
  return std::clamp<size_t>(hasLines ? rank - 1 : rank, 1, 2);
}

/// What some rows of a program's results should be.
struct Reference {
  struct ListFindings {
    /// Chosen entries that the interpreter would not choose.
    int64_t otherEntries = 0;
    /// The rows for which rounding does not explain that, and why.
    std::map<Row, std::string> faults;
  };

  /// The rows that an `append` has written to an input, as they are read back.
  struct Appended {
    std::string input;
    std::vector<double> expected, actual;
  };

  /// For each output, its rows' unrounded elements one after another. An output that is too short
  /// to have a row leaves it out.
  std::vector<std::vector<double>> outputs;
  /// For each output. Only lists have any.
  std::vector<ListFindings> lists;
  /// The rows in which rounding could change a selection that is not returned.
  std::set<Row> openRows;
  std::vector<Appended> appended;
};

/// `results` are the outputs under test. Where they list a selection, that list is judged and then
/// taken for the interpreter's own, so that all else is computed from equal lists. The outputs that
/// are `leftOut`, by number, get no rows. Inputs that the program writes must be as the run left
/// them.
Reference interpretRows(const ParsedProgram &program, const HostProblem &problem,
                        std::span<const Row> rows, std::span<const TensorView> results,
                        const std::set<size_t> &leftOut = {});

} // namespace sparse_attn

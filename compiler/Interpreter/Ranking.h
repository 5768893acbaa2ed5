#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace sparse_attn::interpreter {

/// The candidates of one row of a top-k or a top-p.
class Ranking {
public:
  /// Without `mass`, it is a top-k.
  Ranking(int64_t capacity, std::optional<double> mass) : capacity(capacity), mass(mass) {}

  /// In ascending order of entries. `slack` bounds the error of a right kernel's score.
  void add(int64_t entry, double score, double slack, bool forced);

  /// The chosen entries, ascending.
  std::vector<int64_t> choose() const;

  /// Why no scores within the slack would choose these entries, which ascend; or nothing.
  std::string findFault(std::span<const int64_t> entries) const { return findFlaw(entries, 1); }
  /// Whether other scores within the slack might choose other entries than these.
  bool isOpen(std::span<const int64_t> entries) const { return !findFlaw(entries, -1).empty(); }

private:
  struct Candidate {
    int64_t entry;
    double score;
    double slack;
    /// Forced, or +inf.
    bool certain;

    /// Less is better. The score is moved by `side` times the slack.
    std::pair<double, int64_t> rank(double side = 0) const;
  };
  using Marks = std::vector<bool>;

  /// With a `favour` of 1 all rounding helps the chosen entries, and with -1 it harms them.
  std::string findFlaw(std::span<const int64_t> entries, double favour) const;
  std::string findFlawInOrder(const Marks &chosen, double favour) const;
  std::string findFlawInMass(Marks chosen, int64_t count, double favour) const;
  /// The share of the chosen in the softmax, with all rounding to one `side`.
  double massOf(const Marks &chosen, double side) const;
  double largestFiniteScore() const;
  int64_t limit() const { return std::min(capacity, std::ssize(candidates)); }
  bool fillsCapacity() const { return !mass || *mass >= 1; }

  int64_t capacity;
  std::optional<double> mass;
  /// Only those that can be chosen.
  std::vector<Candidate> candidates;
};

} // namespace sparse_attn::interpreter

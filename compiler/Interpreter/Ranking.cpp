#include "compiler/Interpreter/Ranking.h"

#include "compiler/Interpreter/Rounding.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace sparse_attn::interpreter {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
/// Kernels add weights in fixed point. This is the most that one loses, where the largest is 1.
constexpr double weightQuantum = 0x1p-38;

} // namespace

std::pair<double, int64_t> Ranking::Candidate::rank(double side) const {
  return {certain ? -infinity : -(score + side * slack), entry};
}

void Ranking::add(int64_t entry, double score, double slack, bool forced) {
  // Scores are f32, and those that round to the same are tied.
  score = float(score);
  if (forced || score > -infinity)
    candidates.push_back({entry, score, std::isfinite(score) && std::isfinite(slack) ? slack : 0,
                          forced || score == infinity});
}

double Ranking::largestFiniteScore() const {
  double largest = -infinity;
  for (const Candidate &candidate : candidates)
    if (std::isfinite(candidate.score))
      largest = std::max(largest, candidate.score);
  return largest;
}

std::vector<int64_t> Ranking::choose() const {
  std::vector<Candidate> best(limit());
  auto rank = [](const Candidate &candidate) { return candidate.rank(); };
  std::ranges::partial_sort_copy(candidates, best, {}, rank, rank);

  double largest = largestFiniteScore();
  auto weightOf = [&](const Candidate &candidate) {
    return std::isfinite(candidate.score) ? std::exp(candidate.score - largest) : 0;
  };
  double wanted = fillsCapacity() ? infinity : 0;
  if (!fillsCapacity()) {
    for (const Candidate &candidate : candidates)
      wanted += weightOf(candidate);
    wanted *= *mass;
  }
  std::vector<int64_t> entries;
  double held = 0;
  for (const Candidate &candidate : best) {
    if (held >= wanted && !candidate.certain)
      break;
    held += weightOf(candidate);
    entries.push_back(candidate.entry);
  }
  std::ranges::sort(entries);
  return entries;
}

std::string Ranking::findFlaw(std::span<const int64_t> entries, double favour) const {
  Marks chosen(candidates.size());
  for (int64_t entry : entries) {
    auto found = std::ranges::lower_bound(candidates, entry, {}, &Candidate::entry);
    if (found == candidates.end() || found->entry != entry)
      return fmt::format("entry {} is no candidate, or its score is NaN or -inf", entry);
    chosen[found - candidates.begin()] = true;
  }
  int64_t count = std::ssize(entries);
  if (count > limit() || (count < limit() && fillsCapacity()))
    return fmt::format("{} entries are chosen, not {}", count, limit());
  std::string flaw = findFlawInOrder(chosen, favour);
  return flaw.empty() && !fillsCapacity() ? findFlawInMass(chosen, count, favour) : flaw;
}

std::string Ranking::findFlawInOrder(const Marks &chosen, double favour) const {
  const Candidate *worstIn = nullptr;
  const Candidate *bestOut = nullptr;
  for (size_t i = 0; i < candidates.size(); ++i) {
    const Candidate &one = candidates[i];
    if (chosen[i] && (!worstIn || one.rank(favour) > worstIn->rank(favour)))
      worstIn = &one;
    if (!chosen[i] && (!bestOut || one.rank(-favour) < bestOut->rank(-favour)))
      bestOut = &one;
  }
  if (!worstIn || !bestOut || worstIn->rank(favour) < bestOut->rank(-favour))
    return {};
  auto describe = [](const Candidate &one) {
    return one.certain
               ? fmt::format("entry {} (forced)", one.entry)
               : fmt::format("entry {} (score {:.9g} +- {:.2g})", one.entry, one.score, one.slack);
  };
  return fmt::format("{} is chosen, but {} is not", describe(*worstIn), describe(*bestOut));
}

std::string Ranking::findFlawInMass(Marks chosen, int64_t count, double favour) const {
  std::optional<size_t> last;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (!chosen[i] && candidates[i].certain && count < limit())
      return fmt::format("entry {} is forced, but not chosen", candidates[i].entry);
    if (chosen[i] && (!last || candidates[i].rank() > candidates[*last].rank()))
      last = i;
  }
  if (count < limit() && (count == 0 || massOf(chosen, favour) < *mass))
    return fmt::format("the {} entries hold {:.9g} of the mass, less than p", count,
                       massOf(chosen, 0));
  if (count < 2 || candidates[*last].certain)
    return {};
  chosen[*last] = false;
  if (massOf(chosen, -favour) >= *mass)
    return fmt::format("{} of the {} entries hold {:.9g} of the mass, which is enough", count - 1,
                       count, massOf(chosen, 0));
  return {};
}

double Ranking::massOf(const Marks &chosen, double side) const {
  double largest = largestFiniteScore();
  double held = 0;
  double rest = 0;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (!std::isfinite(candidates[i].score))
      continue;
    double exponent = candidates[i].score - largest;
    // A difference and a product, each rounded, and then a fast exponential.
    double error = candidates[i].slack + (8 - 4 * exponent) * f32Error;
    double direction = chosen[i] ? side : -side;
    (chosen[i] ? held : rest) += std::exp(exponent + direction * error) + direction * weightQuantum;
  }
  // A kernel has p, and its product with the total, in f32.
  return held / (held + rest) * (1 + side * 8 * f32Error);
}

} // namespace sparse_attn::interpreter

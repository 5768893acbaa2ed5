#pragma once

#include "compiler/Interpreter/KeySet.h"
#include "compiler/Interpreter/Survey.h"

#include <map>

namespace sparse_attn::interpreter {

/// Fills a survey, whose sizes and schedule are set, from the keys of sampled queries.
class Tally {
public:
  Tally(Survey &survey, int64_t affordableQueries);

  /// Ascending. A sampled tile always has its first and last query among them, which for a range
  /// of keys say all.
  const std::vector<int64_t> &sample() const { return sampled; }
  /// Once for each of the sample, in any order.
  void add(const Query &query, const KeySet &keys);
  void finish();

private:
  /// The keys of one tile of queries, in units of `grain`.
  struct Strip {
    KeySet ofAny;
    KeySet ofAll;
  };

  void addToCells(int64_t query, const KeySet &keys);
  void finishStrip(int64_t number, const Strip &strip);
  void markTiles(int64_t strip, KeyRange keys, Survey::Tile tile);
  void finishCells();

  Survey &survey;
  bool hasGrid;
  int64_t stripQueries;
  /// The width of a tile if tiles start at its multiples, else 1.
  int64_t grain = 1;
  int64_t sampledStrips;
  std::vector<int64_t> sampled;
  std::map<int64_t, Strip> strips;
  /// How many sampled queries each row of cells has.
  std::vector<int64_t> rowQueries;
};

} // namespace sparse_attn::interpreter

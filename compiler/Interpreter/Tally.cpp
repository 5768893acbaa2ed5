#include "compiler/Interpreter/Tally.h"

namespace sparse_attn::interpreter {
namespace {

using Walk = AttendSchedule::Walk;

int64_t divideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// The tiles of `width` keys from `origin` on that hold any of the keys, or only such keys.
KeySet tilesOf(const KeySet &keys, int64_t origin, int64_t width, bool wholly) {
  KeySet tiles;
  for (auto [begin, end] : keys) {
    if (wholly)
      tiles.append(divideUp(begin - origin, width), (end - origin) / width);
    else
      tiles.append((begin - origin) / width, divideUp(end - origin, width));
  }
  return tiles;
}

} // namespace

Tally::Tally(Survey &survey, int64_t affordableQueries)
    : survey(survey), hasGrid(survey.schedule && survey.schedule->walk != Walk::Gather),
      stripQueries(hasGrid ? survey.schedule->queries : 1), rowQueries(survey.height()) {
  if (hasGrid && survey.schedule->walk == Walk::Grid)
    grain = survey.schedule->keys;
  int64_t allStrips = divideUp(survey.queries, stripQueries);
  int64_t perStrip = stripQueries;
  sampledStrips = allStrips;
  if (survey.queries > affordableQueries) {
    // First a strip for each row of cells, then more of each strip.
    perStrip =
        std::min(stripQueries,
                 std::max<int64_t>(affordableQueries / std::min(allStrips, survey.height()), 2));
    sampledStrips = std::min(allStrips, affordableQueries / perStrip);
  }
  for (int64_t i = 0; i < sampledStrips; ++i) {
    int64_t first = (2 * i + 1) * allStrips / (2 * sampledStrips) * stripQueries;
    int64_t size = std::min(stripQueries, survey.queries - first);
    int64_t count = std::min(perStrip, size);
    for (int64_t j = 0; j < count; ++j)
      sampled.push_back(first + j * (size - 1) / std::max<int64_t>(count - 1, 1));
  }
  survey.sampledQueries = std::ssize(sampled);
  survey.cells.resize(survey.height() * survey.width());
  if (hasGrid)
    survey.allTiles = double(allStrips) * double(divideUp(survey.keys, survey.schedule->keys));
}

void Tally::add(const Query &query, const KeySet &keys) {
  int64_t count = keys.size();
  survey.meanKeys += double(count);
  addToCells(query.index, keys);

  int64_t lastToken = count ? std::prev(keys.end())->end * survey.stride - 1 : INT64_MIN;
  if (lastToken > query.position &&
      (!survey.laterKey || query.position < survey.laterKey->position))
    survey.laterKey = {query.position, lastToken};

  if (hasGrid) {
    Strip own{tilesOf(keys, 0, grain, false), tilesOf(keys, 0, grain, true)};
    if (auto [known, isNew] = strips.try_emplace(query.index / stripQueries, own); !isNew)
      known->second = {known->second.ofAny | own.ofAny, known->second.ofAll & own.ofAll};
  } else if (survey.schedule) {
    int64_t full = count / survey.schedule->keys;
    survey.fullTiles += double(full);
    survey.cutTiles += count % survey.schedule->keys != 0;
  }
}

void Tally::addToCells(int64_t query, const KeySet &keys) {
  int64_t row = query * survey.height() / survey.queries;
  ++rowQueries[row];
  for (auto [begin, end] : keys) {
    for (int64_t column = begin * survey.width() / survey.keys; begin < end; ++column) {
      int64_t stop = std::min(end, divideUp((column + 1) * survey.keys, survey.width()));
      survey.cells[row * survey.width() + column].kept += double(stop - begin);
      begin = stop;
    }
  }
}

void Tally::finish() {
  for (const auto &[number, strip] : strips)
    finishStrip(number, strip);
  finishCells();
  survey.meanKeys /= double(sampled.size());
  double weight = double(divideUp(survey.queries, stripQueries)) / double(sampledStrips);
  survey.fullTiles *= weight;
  survey.cutTiles *= weight;
}

void Tally::finishStrip(int64_t number, const Strip &strip) {
  if (strip.ofAny.size() == 0)
    return;
  int64_t width = survey.schedule->keys;
  int64_t origin = survey.schedule->walk == Walk::Range ? strip.ofAny.begin()->begin : 0;
  KeySet full = tilesOf(strip.ofAll, origin, width / grain, true);
  KeySet cut = tilesOf(strip.ofAny, origin, width / grain, false) - full;
  survey.fullTiles += double(full.size());
  survey.cutTiles += double(cut.size());
  for (auto [begin, end] : full)
    markTiles(number, {origin + begin * width, origin + end * width}, Survey::Tile::Full);
  for (auto [begin, end] : cut)
    markTiles(number, {origin + begin * width, origin + end * width}, Survey::Tile::Cut);
}

void Tally::markTiles(int64_t strip, KeyRange keys, Survey::Tile tile) {
  auto rowOf = [&](int64_t query) {
    return std::min(query, survey.queries - 1) * survey.height() / survey.queries;
  };
  auto columnOf = [&](int64_t key) {
    return std::min(key, survey.keys - 1) * survey.width() / survey.keys;
  };
  for (int64_t row = rowOf(strip * stripQueries); row <= rowOf((strip + 1) * stripQueries - 1);
       ++row) {
    for (int64_t column = columnOf(keys.begin); column <= columnOf(keys.end - 1); ++column) {
      Survey::Tile &marked = survey.cells[row * survey.width() + column].tile;
      marked = std::max(marked, tile);
    }
  }
}

void Tally::finishCells() {
  int64_t width = survey.width();
  std::vector<int64_t> sampledRows;
  for (int64_t row = 0; row < survey.height(); ++row) {
    if (rowQueries[row] == 0)
      continue;
    sampledRows.push_back(row);
    for (int64_t column = 0; column < width; ++column) {
      int64_t keys =
          divideUp((column + 1) * survey.keys, width) - divideUp(column * survey.keys, width);
      survey.cells[row * width + column].kept /= double(keys * rowQueries[row]);
    }
  }
  for (int64_t row = 0; row < survey.height(); ++row) {
    int64_t nearest =
        std::ranges::min(sampledRows, {}, [&](int64_t other) { return std::abs(other - row); });
    if (nearest != row)
      std::copy_n(&survey.cells[nearest * width], width, &survey.cells[row * width]);
  }
}

} // namespace sparse_attn::interpreter

#include "tools/sparse-attn/Drawing.h"

#include "tools/sparse-attn/Png.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace sparse_attn::tools {
namespace {

using Cell = Survey::Cell;

bool hasTileMap(const Survey &survey) {
  return survey.schedule && survey.schedule->walk != AttendSchedule::Walk::Gather;
}

/// What lies under one cell of a picture of another size. There is a cut tile if any part has one.
Cell resample(const Survey &survey, int64_t row, int64_t height, int64_t column, int64_t width) {
  auto span = [](int64_t place, int64_t places, int64_t size) {
    int64_t begin = place * size / places;
    return std::pair(begin, std::max((place + 1) * size / places, begin + 1));
  };
  auto [top, bottom] = span(row, height, survey.height());
  auto [left, right] = span(column, width, survey.width());
  Cell sum;
  for (int64_t y = top; y < bottom; ++y) {
    for (int64_t x = left; x < right; ++x) {
      const Cell &cell = survey.cells[y * survey.width() + x];
      sum.kept += cell.kept;
      sum.tile = std::max(sum.tile, cell.tile);
    }
  }
  sum.kept /= double((bottom - top) * (right - left));
  return sum;
}

std::string_view shadeOf(const Cell &cell) {
  if (cell.kept == 0 || cell.kept == 1)
    return cell.kept == 0 ? " " : "█";
  constexpr std::string_view shades[] = {"·", "░", "▒", "▓"};
  return shades[(cell.kept >= 0.05) + (cell.kept >= 0.35) + (cell.kept >= 0.65)];
}

Colour colourOf(const Cell &cell, bool hasTiles) {
  constexpr Colour paper[] = {{255, 255, 255}, {198, 219, 239}, {253, 224, 178}};
  constexpr Colour ink[] = {{0, 68, 27}, {8, 69, 148}, {166, 54, 3}};
  size_t kind = hasTiles ? size_t(cell.tile) : 0;
  // A root, so that a few keys in a thousand still show.
  double strength = std::cbrt(cell.kept);
  Colour colour{};
  for (size_t i = 0; i < colour.size(); ++i)
    colour[i] = uint8_t(std::lround(std::lerp(paper[kind][i], ink[kind][i], strength)));
  return colour;
}

} // namespace

std::string drawText(const Survey &survey) {
  bool hasTiles = hasTileMap(survey);
  int64_t height = std::min<int64_t>(survey.height(), 16);
  int64_t width = std::min<int64_t>(survey.width(), hasTiles ? 32 : 64);
  std::string edge = fmt::format("+{:-<{}}+", "", width);
  edge += (hasTiles ? "  " + edge : "") + "\n";

  std::string text = edge;
  for (int64_t row = 0; row < height; ++row) {
    std::string keys, tiles;
    for (int64_t column = 0; column < width; ++column) {
      Cell cell = resample(survey, row, height, column, width);
      keys += shadeOf(cell);
      tiles += " #/"[size_t(cell.tile)];
    }
    text += hasTiles ? fmt::format("|{}|  |{}|\n", keys, tiles) : fmt::format("|{}|\n", keys);
  }
  return text + edge + "keys: █ all, ▓▒░· fewer" + (hasTiles ? "; tiles: # full, / cut\n" : "\n");
}

std::string drawPng(std::span<const Survey> surveys) {
  constexpr int64_t side = Survey::resolution;
  constexpr int64_t frame = 4;
  constexpr Colour grey{128, 128, 128};
  int64_t width = std::ssize(surveys) * (side + frame) + frame;
  std::vector<Colour> pixels(width * (side + 2 * frame), grey);
  int64_t left = frame;
  for (const Survey &survey : surveys) {
    for (int64_t y = 0; y < side && !survey.cells.empty(); ++y)
      for (int64_t x = 0; x < side; ++x)
        pixels[(frame + y) * width + left + x] =
            colourOf(resample(survey, y, side, x, side), hasTileMap(survey));
    left += side + frame;
  }
  return encodePng(pixels, width);
}

} // namespace sparse_attn::tools

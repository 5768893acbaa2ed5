#pragma once

#include "compiler/Interpreter/Tensor.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <vector>

namespace sparse_attn::interpreter {

/// One head of one query.
struct Query {
  int64_t batch = 0;
  int64_t index = 0;
  int64_t position = 0;
  int64_t head = 0;
  /// What is computed of its row so far.
  const RowValues *values = nullptr;
};

struct KeyRange {
  int64_t begin = 0;
  int64_t end = 0;
};

/// A set of keys as ascending ranges that do not touch, so that a window costs the same at any
/// length.
class KeySet {
public:
  KeySet() = default;
  KeySet(int64_t begin, int64_t end) { append(begin, end); }

  /// `begin` is not before that of any earlier range. An empty range is dropped.
  void append(int64_t begin, int64_t end) {
    if (begin >= end)
      return;
    if (!ranges.empty() && begin <= ranges.back().end)
      ranges.back().end = std::max(ranges.back().end, end);
    else
      ranges.push_back({begin, end});
  }

  auto begin() const { return ranges.begin(); }
  auto end() const { return ranges.end(); }
  int64_t size() const {
    int64_t keys = 0;
    for (KeyRange range : ranges)
      keys += range.end - range.begin;
    return keys;
  }

  KeySet operator|(const KeySet &other) const {
    std::vector<KeyRange> sorted;
    std::ranges::merge(ranges, other.ranges, std::back_inserter(sorted), {}, &KeyRange::begin,
                       &KeyRange::begin);
    KeySet either;
    for (KeyRange range : sorted)
      either.append(range.begin, range.end);
    return either;
  }

  KeySet operator&(const KeySet &other) const {
    KeySet both;
    for (auto a = begin(), b = other.begin(); a != end() && b != other.end();) {
      both.append(std::max(a->begin, b->begin), std::min(a->end, b->end));
      ++(a->end < b->end ? a : b);
    }
    return both;
  }

  KeySet operator-(const KeySet &other) const {
    KeySet gaps;
    int64_t from = INT64_MIN;
    for (KeyRange range : other) {
      gaps.append(from, range.begin);
      from = range.end;
    }
    gaps.append(from, INT64_MAX);
    return *this & gaps;
  }

private:
  std::vector<KeyRange> ranges;
};

} // namespace sparse_attn::interpreter

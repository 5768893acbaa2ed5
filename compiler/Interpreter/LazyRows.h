#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

namespace sparse_attn::interpreter {

/// Rows that the first thread to ask computes.
template <typename T>
class LazyRows {
public:
  explicit LazyRows(int64_t count) : rows(count) {}

  template <typename Compute>
  const std::vector<T> &get(int64_t number, const Compute &compute) const {
    Kept &row = rows[number];
    std::call_once(row.once, [&] { row.values = compute(); });
    return row.values;
  }

private:
  struct Kept {
    std::once_flag once;
    std::vector<T> values;
  };
  mutable std::vector<Kept> rows;
};

} // namespace sparse_attn::interpreter

#pragma once

#include "compiler/Interpreter/Environment.h"

namespace sparse_attn::interpreter {

/// Takes an output's number and layout, a row and its elements, on any thread.
using OutputConsumer = std::function<void(size_t, const RowLayout &, Row, std::span<const double>)>;

/// Computes those of `rows` that each output has, or with null all of its rows.
void computeOutputs(Environment &environment, const std::vector<Row> *rows,
                    const std::set<size_t> &leftOut, const OutputConsumer &consume);

void storeRow(const TensorView &output, const RowLayout &layout, Row row,
              std::span<const double> elements);

// `interpret`, without its effects, and `interpretRows` for a program with views.
void interpretRequests(const Requests &requests, std::span<const TensorView> outputs);
Reference interpretRowsOfRequests(const Requests &requests, std::span<const Row> rows,
                                  std::span<const TensorView> results,
                                  const std::set<size_t> &leftOut);

} // namespace sparse_attn::interpreter

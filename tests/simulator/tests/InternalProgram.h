#pragma once

#include "tests/simulator/tests/Call.h"

namespace sparse_attn::simulator {

/// A program as the front passes leave it, which may hold ops that a user's must not.
struct InternalProgram {
  /// The dimensions, parameters and inputs, none of them compiled in, and then the ops.
  InternalProgram(std::string_view declarations, std::string_view body);

  /// For a call of `parsed`.
  Plan compile(const Call &call) const;

  ParsedProgram parsed;
};

} // namespace sparse_attn::simulator

#pragma once

#include "compiler/Interpreter/Requests.h"

// What a program does to its inputs.
namespace sparse_attn::interpreter {

/// Runs each `append` for all requests, in order. Gives the bits for the status word.
int32_t appendAll(const Requests &requests);

/// Instead, takes the inputs as already written, and says what they should hold.
std::vector<Reference::Appended> expectAppended(const Requests &requests);

/// The bits that the strict mode finds in lengths and page tables.
int32_t checkTables(const Requests &requests);
/// The same for the lists of one environment.
int32_t checkLists(Environment &environment);

} // namespace sparse_attn::interpreter

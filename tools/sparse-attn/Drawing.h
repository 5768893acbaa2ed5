#pragma once

#include "compiler/Interpreter/Survey.h"

namespace sparse_attn::tools {

/// Lines for a terminal of 80 columns: the keys, and beside them the tiles unless they are
/// gathered. The survey has cells.
std::string drawText(const Survey &survey);

/// The bytes of a PNG file with a square for each survey, from left to right.
std::string drawPng(std::span<const Survey> surveys);

} // namespace sparse_attn::tools

#pragma once

#include "support/ElementType.h"

#include <cstddef>
#include <span>

// The loops in which the interpreter spends its time.
namespace sparse_attn::interpreter {

/// Converts consecutive floats.
void widen(const std::byte *from, ElementType type, std::span<double> to);

double dot(const double *a, const double *b, size_t size);

/// `sum += weight * term`
void addScaled(double *sum, double weight, const double *term, size_t size);

} // namespace sparse_attn::interpreter

#pragma once

#include "compiler/Tiling/WorkItems.h"

namespace sparse_attn::tile {

/// Whether the attends that feed a merge or a gate compute it between them. The first writes the
/// result and each later one adds to it, so their own outputs never exist.
bool fusesIntoAttends(mlir::Operation *op);

/// The running softmax of a work item.
struct Softmax {
  /// The sum of weights times values.
  Val output;
  /// What each row's scores are measured from, and what turns that into natural units.
  Val reference;
  double unit = 1;
  /// The sum of the weights, in four parts.
  Val sums;
};

/// Normalises and stores a work item's results, with its sink and any fused merge or gate.
void buildEpilogue(const Problem &problem, ScheduleAttr schedule, const WorkItem &item,
                   const Softmax &softmax);

} // namespace sparse_attn::tile

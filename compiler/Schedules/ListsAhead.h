#pragma once

#include "compiler/Schedules/Slicer.h"

namespace sparse_attn::tile {

/// Takes a gather through the steps of a work item, and reads their lists early enough that it
/// never waits for one. A list that is made from another, as by a page table, reads that one a step
/// earlier still.
class ListsAhead {
public:
  /// Starts to read `list`, a value in `loop`, for the first `held` steps.
  ListsAhead(Builder &b, const Slicer &item, mlir::scf::ForOp loop, mlir::Value list,
             int64_t held = 1);

  /// A slicer for step `i`, with its list bound, which is one of those held.
  Slicer first(int64_t i) const { return at(b.i32(i)).bind(list, lists[i]); }
  Val steps() const { return count; }
  /// The body takes the step's number, and slicers for it and the `held` steps after it.
  void forEachStep(llvm::function_ref<void(Val, llvm::MutableArrayRef<Slicer>)> body);

private:
  Slicer at(Val step) const { return Slicer(item).bind(counter, step); }

  Builder &b;
  Slicer item;
  Val count;
  // In the sequential kernel. The list is made from `source`, unless that is null.
  mlir::Value counter;
  mlir::Value list;
  mlir::Value source;
  Values lists;
};

} // namespace sparse_attn::tile

#pragma once

#include "compiler/Schedules/Slicer.h"

namespace sparse_attn::tile {

/// Takes a gather through the steps of a work item, and reads their lists early enough that it
/// never waits for one. A list that is made from another, as by a page table, reads that one a step
/// earlier still.
class ListsAhead {
public:
  /// Starts to read `list`, a value in `loop`, for the first step.
  ListsAhead(Builder &b, const Slicer &item, mlir::scf::ForOp loop, mlir::Value list);

  /// A slicer for the first step, with its list bound.
  Slicer first() const { return at(b.i32(0)).bind(list, firstList); }
  Val steps() const { return count; }
  /// The body takes the step's number, and slicers for it and for the next.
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
  mlir::Value firstList;
};

} // namespace sparse_attn::tile

#pragma once

#include "compiler/Tiling/Rows/Rows.h"
#include "compiler/Tiling/Views/Sizes.h"

// Where one request's part of a tensor lies. The windows are scalars of `RequestSizes::ofRequest`.
namespace sparse_attn::tile {

/// Gives the tensors of a kernel that runs for each request their windows, pages and fields. Reads
/// of quantised tensors become reads of their fields, and gathers from paged ones get lists of
/// slots.
void placeTensors(KernelOp kernel, ir::ProgramOp program, const RequestSizes &sizes);

/// A view's tensor, already placed.
TensorOp importView(Builder &b, ir::ViewOp view);

/// The fields of a view with `indexer_fp8`, where the codes are read as `element`. The scales have
/// a last axis of 1.
Quantised storedCodes(ir::ViewOp view, mlir::Type element);

/// Whether page `number` of the request exists.
Val hasPage(ir::ViewOp view, Val number);

/// Whether one list of slots serves both, which may be null.
bool sharePages(ir::ViewOp a, ir::ViewOp b);

/// The row in memory at which the request's row 0 lies, unless it is paged.
Expr originOf(const ir::Length &length);

} // namespace sparse_attn::tile

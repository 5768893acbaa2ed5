#pragma once

#include "compiler/Schedules/AttentionLoop.h"

// Each of these replaces or changes a sequential kernel, or reports why it cannot.
namespace sparse_attn::tile {

/// Copies overlap products only in a `prefetched` attention loop.
void applyPortable(KernelOp kernel, std::optional<AttentionLoop> prefetched);
mlir::LogicalResult applyQueryMajor(AttentionLoop &attention);
mlir::LogicalResult applyGatherPipeline(AttentionLoop &attention);
mlir::LogicalResult applyFewRows(AttentionLoop &attention);
mlir::LogicalResult applyStreaming(KernelOp kernel);

} // namespace sparse_attn::tile

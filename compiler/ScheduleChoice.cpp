#include "compiler/ScheduleChoice.h"

#include "dialect/SparseAttn/Shapes.h"

#include <bit>
#include <numeric>

using namespace mlir;

namespace sparse_attn::tile {

void Choice::attachTo(Operation *op, StringRef name) const {
  op->setAttr(name,
              ScheduleAttr::get(op->getContext(), kind, queries, heads, keys, depth, values, stages,
                                queryStages, resident, stagedOutput, occupancy, tight, runs));
}

int64_t roundUp(int64_t value, int64_t unit) { return llvm::divideCeilSigned(value, unit) * unit; }

int64_t powerOfTwoFrom(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value)));
}

std::string hopperObstacle(StringRef arch, Type element, ValueRange operands) {
  if (arch != "sm_90a")
    return "the faster schedules need sm_90a";
  if (element.isF32())
    return "the faster schedules need bf16 or f16";
  for (Value operand : operands)
    if (ir::alignmentOf(operand) != Alignment::Vectorised)
      return "the faster schedules need queries, keys and values with contiguous rows whose "
             "addresses and sizes are multiples of 16 bytes";
  return "";
}

void packRows(Choice &choice, const Problem &problem, int64_t rows) {
  choice.heads = std::gcd(std::gcd(problem.groupHeads, problem.leftoverHeads), warpRows);
  choice.queries = rows / choice.heads;
}

/// Both roles get the registers of the one that computes. A quarter of a multiprocessor holds whole
/// warps.
int64_t fewRowsOccupancy(const Choice &choice, int64_t budget, int64_t bytes, int64_t registers) {
  int64_t warps = 4 * (16384 / (std::min<int64_t>(registers, 256) * warpSize));
  return std::max<int64_t>(std::min((budget + 2 * reservedBytes) / (bytes + 2 * reservedBytes),
                                    warps / (2 * choice.heads / warpRows)),
                           1);
}

} // namespace sparse_attn::tile

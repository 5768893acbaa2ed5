#pragma once

#include "compiler/TilePasses.h"
#include "compiler/Tiling/Problem.h"

// What the choosers of `sparse-attn-choose-schedule` share.
namespace sparse_attn::tile {

/// The fields of a ScheduleAttr, while they are being chosen.
struct Choice {
  ScheduleKind kind = ScheduleKind::Portable;
  int64_t queries = 1;
  int64_t heads = 1;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t values = 0;
  int64_t stages = 2;
  int64_t queryStages = 1;
  int64_t resident = 0;
  bool stagedOutput = false;
  int64_t occupancy = 1;
  bool tight = false;
  int64_t runs = 1;

  void attachTo(mlir::Operation *op, llvm::StringRef name = scheduleAttrName) const;
};

/// Shared memory for barriers and per-row values.
constexpr int64_t reservedBytes = 1024;

int64_t roundUp(int64_t value, int64_t unit);
int64_t powerOfTwoFrom(int64_t value);

/// Why TMA and wgmma cannot serve; empty if they can.
std::string hopperObstacle(llvm::StringRef arch, mlir::Type element, mlir::ValueRange operands);

/// Heads that share their keys fill rows together: fewer queries make a narrower band of keys.
void packRows(Choice &choice, const Problem &problem, int64_t rows);

/// How many blocks of a few-rows schedule share a multiprocessor, if each has `bytes` of tiles and
/// a thread needs `registers`.
int64_t fewRowsOccupancy(const Choice &choice, int64_t budget, int64_t bytes, int64_t registers);

void chooseGradientSchedules(ir::AttendGradOp op, llvm::StringRef arch);

} // namespace sparse_attn::tile

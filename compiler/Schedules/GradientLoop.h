#pragma once

#include "compiler/Schedules/Parts.h"

namespace sparse_attn::tile {

/// The phases of a sequential gradient kernel, whichever side its items hold:
///
///     work(item):
///       held = load ...
///       for step, carrying sums:
///         streamed = load ...
///         products = mma(held, streamed transposed) ...
///         ...
///         sums = mma(terms, streamed, sums) ...
///       ... stores
struct GradientLoop {
  /// Reports what is missing.
  static std::optional<GradientLoop> match(KernelOp kernel);

  KernelOp kernel;
  WorkOp work;
  mlir::scf::ForOp loop;
  Values held;
  /// Loads, or stacks of them.
  Values streamed;
  llvm::SmallVector<MmaOp> products;
  llvm::SmallVector<MmaOp> sums;

  /// The loads that make a streamed tile.
  static llvm::SmallVector<LoadOp> partsOf(mlir::Value tile);
  /// The loaded tile that an operand is, or is a slice of.
  static mlir::Value wholeOf(mlir::Value operand);
  /// Has `slicer` read a loaded tile, and its slices, from a slot of `buffers`.
  static void place(Builder &b, Slicer &slicer, mlir::Value tile, mlir::Value buffers,
                    mlir::Value slot);

  Slicer atItem(Builder &b, mlir::Value item);
  Slicer atStep(Slicer item, mlir::Value step);
  /// Adds a loop in which blocks stride through the work items.
  void forEachItem(Builder &b, llvm::function_ref<void(Slicer &)> body);
  /// Adds the loop with its sums, and then the stores. The held tiles must have their places.
  /// `body` must leave the step's new sums to its slicer.
  void run(Builder &b, Slicer &item, llvm::function_ref<void(Slicer &, Val)> body);
  /// The ops of a step between the products and the sums, without the loads and scalars.
  llvm::SmallVector<mlir::Operation *> elementwise();
};

/// A ring whose slots each hold several loaded tiles.
class SharedRing {
public:
  SharedRing() = default;
  SharedRing(Builder &b, int64_t slots, mlir::ValueRange tiles);

  /// Fills the next slot by TMA, or by copies that the role's threads share.
  void send(Builder &b, Slicer &slicer, Eviction eviction) const;
  void copy(Builder &b, Slicer &slicer) const;
  /// Waits for the next slot, and has `slicer` read the tiles from it.
  void receive(Builder &b, Slicer &slicer);
  /// The slot last received.
  void release(Builder &b) const { b.add<ReleaseOp>(channel, slot); }

private:
  Values tiles;
  Values buffers;
  mlir::Value channel;
  mlir::Value slot;
};

mlir::LogicalResult applyGradientTiles(GradientLoop &gradient);
mlir::LogicalResult applyGradientFewRows(GradientLoop &gradient);
mlir::LogicalResult applyGradientScatter(GradientLoop &gradient);

} // namespace sparse_attn::tile

#pragma once

#include "dialect/Tile/Builder.h"

#include <mlir/IR/IRMapping.h>

namespace sparse_attn::tile {

/// A thread's part of a matrix tile. See LayoutAttr.
struct Fragment {
  explicit Fragment(mlir::Value tile);

  int64_t rowWarps = 1;
  int64_t columnWarps = 1;
  /// The columns that one warp holds.
  int64_t width = 0;
  int64_t elements = 0;
};

/// A buffer or view whose slot has been chosen.
struct Place {
  Val base;
  BufferLayout layout = BufferLayout::Swizzled;
  int64_t rows = 0;
  /// Where the view starts in each row, in pieces.
  int64_t firstPiece = 0;

  int64_t slab() const { return rows * slabBytes; }
  /// The address of piece `lanePiece + piece` of `row + rowOffset`. The terms are kept apart so
  /// that the two that vary with the lane make one address, from which unrolled loops step by
  /// constants. The two pieces share no bit, and `rowOffset` is a multiple of 8.
  Val address(Val row, Val lanePiece, Val piece, Val rowOffset = {}) const;
};

/// Builds the code of one thread from a scheduled kernel. Tiles map to register arrays.
class Thread : public Builder {
public:
  using Builder::Builder;
  using Words = llvm::ArrayRef<std::string>;

  mlir::IRMapping mapping;
  Val sharedBase;
  /// The role being lowered, if the kernel has roles.
  RoleOp currentRole;
  int64_t warps = 0;
  /// Within the role; warp-uniform.
  Val warp;
  Val warpgroup;
  /// The role's place in each channel.
  llvm::DenseMap<mlir::Value, Val> cursors;

  void lower(mlir::Operation &op);
  /// All but the terminator.
  void lowerBlock(mlir::Block &block);
  Val operator[](mlir::Value original) { return (*this)(mapping.lookup(original)); }

  /// Within the role. Roles have no registers to spare for what a loop could hoist, so they read
  /// it afresh unless `hoistable`.
  Val threadId(bool hoistable = false);
  /// The first row of this thread's warp, and its first column.
  std::pair<Val, Val> warpOrigin(const Fragment &fragment, Val thread);
  /// The row and column of this thread's element 0.
  std::pair<Val, Val> origin(const Fragment &fragment, Val thread);
  /// The entry that this thread holds of a list of `entries`.
  Val listEntry(int64_t entries, Val thread);
  /// How many different entries a warp holds.
  int64_t listSpan(int64_t entries) const;
  Place place(mlir::Value buffer);

  Val array(int64_t count, mlir::Type element);
  Val arrayFor(mlir::Type tile);
  Val extract(Val array, Val index) { return make<ExtractOp>(array, index); }
  Val extract(Val array, int64_t index) { return extract(array, i32(index)); }
  void insert(Val value, Val array, Val index) { add<InsertOp>(value, array, index); }
  void insert(Val value, Val array, int64_t index) { insert(value, array, i32(index)); }
  Val tail(Val array, Val index) { return make<TailOp>(array, index); }
  void assign(Val to, Val from);
  /// The array of `tile` if `user` may overwrite it, or else a copy.
  Val consume(mlir::Value tile, mlir::Operation *user);

  /// Calls into the device header: for an effect, for a value too, or for a value alone.
  void call(llvm::StringRef callee, Words words, mlir::ValueRange inputs);
  Val call(mlir::Type result, llvm::StringRef callee, Words words, mlir::ValueRange inputs);
  Val compute(mlir::Type result, llvm::StringRef callee, Words words, mlir::ValueRange inputs);
  Val shuffle(Val value, Val lane) { return call(value.getType(), "shuffle", {}, {value, lane}); }
  Val shuffleXor(Val value, int64_t mask) {
    return call(value.getType(), "shuffle_xor", {}, {value, i32(mask)});
  }
};

/// "bf16", "f16" or "e4m3".
std::string typeWord(mlir::Type element);

// Each of these lowers the ops of one subject, and says whether `op` was one.
bool lowerControl(Thread &t, mlir::Operation *op);
bool lowerRegisterTile(Thread &t, mlir::Operation *op);
bool lowerGlobalAccess(Thread &t, mlir::Operation *op);
bool lowerAtomics(Thread &t, mlir::Operation *op);
bool lowerStore(Thread &t, mlir::Operation *op);
bool lowerSharedAccess(Thread &t, mlir::Operation *op);
bool lowerWords(Thread &t, mlir::Operation *op);
bool lowerProduct(Thread &t, mlir::Operation *op);
bool lowerSynchronisation(Thread &t, mlir::Operation *op);

/// Calls `lower(t, op)` if `op` is one of `Ops`.
template <typename... Ops, typename Lower>
bool dispatch(mlir::Operation *op, Lower lower) {
  return ((mlir::isa<Ops>(op) && (lower(mlir::cast<Ops>(op)), true)) || ...);
}

void initialiseChannels(Thread &t, KernelOp kernel);
void startCursors(Thread &t, RoleOp role);
/// The barrier that completes when `slot` is full.
Val fullBarrier(Thread &t, mlir::Value channel, Val slot);
/// The word that holds a scalar as an element in memory.
Val bitsOf(Thread &t, Val value, mlir::Type element);
/// The reverse, for a float or an i8 in the low bits of a word.
Val numberOf(Thread &t, Val bits, mlir::Type element);
/// Writes a 16-bit tile to a buffer.
void putMatrix(Thread &t, mlir::Value tile, mlir::Value buffer);

} // namespace sparse_attn::tile

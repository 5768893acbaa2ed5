#pragma once

#include "compiler/Differentiate/Flow.h"

#include "mlir/IR/IRMapping.h"

namespace sparse_attn::gradients {

/// What the gradient of a softmax needs, in the backward program.
struct SoftmaxGradient {
  mlir::Value lse, upstream, delta;
};

/// A backward program while the rules write it. It starts as a copy of the forward in which what is
/// dear to compute, or must not change, is an input; what no rule uses is dropped at the end.
///
/// Functions take values of the forward program, and give those of the backward.
class Backward {
public:
  /// Makes the program, after `forward`.
  Backward(ir::ProgramOp forward, const Flow &flow);
  /// Also makes the forward return what must be saved. Throws Failure if names collide.
  ir::ProgramOp finish();

  /// Whether a gradient of the tensor, which may be null, would be used.
  bool wants(mlir::Value tensor) const { return flow.wanted.contains(tensor); }
  /// A tensor or a pattern. Null for null.
  mlir::Value primal(mlir::Value value) const { return primals.lookupOrNull(value); }
  /// The sum of all that was added. Null if that is nothing.
  mlir::Value gradientOf(mlir::Value tensor);
  /// Does nothing unless it is wanted.
  void addGradient(mlir::Value tensor, mlir::Value term);

  /// The tables of a score region whose gradients are wanted, as values of the forward.
  llvm::SmallVector<mlir::Value> wantedTables(mlir::Region &region) const;
  llvm::SmallVector<mlir::Value> primalsOf(mlir::ValueRange values) const;
  void copyRegion(mlir::Region &region, mlir::Region &copy) const;
  /// Fills the pullback of an op that was made with `wantedTables(region)`, and adds their
  /// gradients. The region may be empty.
  void pullBack(mlir::Region &region, ir::PullbackOp op);
  /// A copy of a rotation that keeps its positions, whatever the input is.
  ir::RopeOp rotateLike(ir::RopeOp rope, mlir::Value input);

  /// New ops take this op's location.
  void setCurrentOp(mlir::Operation *op) { location = op->getLoc(); }
  template <typename Op, typename... Arguments>
  Op make(const Arguments &...arguments) {
    return Op::create(builder, location, arguments...);
  }

  /// For an attend or a merge that is only a part of another merge: the whole softmax's gradient.
  llvm::DenseMap<mlir::Operation *, SoftmaxGradient> wholeSoftmaxes;

private:
  mlir::Value addInput(const std::string &name, llvm::StringRef type, llvm::ArrayRef<Expr> shape);
  mlir::Value addInputLike(const std::string &name, mlir::Value tensor);
  /// The input that holds a computed tensor.
  mlir::Value keep(mlir::Value tensor);
  void recall(mlir::Operation *selection);
  void copy(mlir::Operation *op);

  ir::ProgramOp forward, program;
  const Flow &flow;
  mlir::OpBuilder builder;
  mlir::Location location;
  mlir::IRMapping primals;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<mlir::Value>> terms;
  llvm::SmallVector<ir::InputAttr> declarations;
  /// The tensors that the forward does not return yet, and their inputs.
  llvm::SmallVector<std::pair<mlir::Value, mlir::BlockArgument>> saved;
  /// Made in the forward, for its selections.
  llvm::SmallVector<ir::ListOp> lists;
  /// Of the op being copied, among the forward's. It names what is saved.
  int place = 0;
};

} // namespace sparse_attn::gradients

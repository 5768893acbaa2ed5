#pragma once

#include "dialect/SparseAttn/Views.h"

namespace sparse_attn::views {

/// Changes a program's declarations, and adds ops at the start of its body.
class Editor : public mlir::ImplicitLocOpBuilder {
public:
  explicit Editor(ir::ProgramOp program);

  /// Null for an empty expression.
  ir::ExprAttr attribute(const std::optional<Expr> &expr);
  bool declares(llvm::StringRef symbol);
  Expr addDimension(const std::string &name, const std::optional<Expr> &defaultValue);
  Expr addParameter(const std::string &name, const Expr &defaultValue);

  mlir::Value addInput(const std::string &name, llvm::StringRef type, llvm::ArrayRef<Expr> shape);
  void redeclare(mlir::Value input, llvm::StringRef type, llvm::ArrayRef<Expr> shape);
  /// It must have no use.
  void eraseInput(mlir::Value input);

  /// Makes all ops read `input` through a view, which is along `length` unless that is null.
  ir::ViewOp addView(mlir::Value input, const ir::Length *length);
  /// The same, where `input` is declared as the ops see it, and is then declared as it is stored.
  ir::ViewOp storeAlong(mlir::Value input, const ir::Length &length);

  ir::ProgramOp program;

private:
  ir::InputAttr declare(llvm::StringRef name, llvm::StringRef type, llvm::ArrayRef<Expr> shape);
};

/// As a file would hold it.
std::string textOf(ir::ProgramOp program);

} // namespace sparse_attn::views

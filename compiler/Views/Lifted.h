#pragma once

#include "compiler/Views/Editor.h"

namespace sparse_attn::views {

/// Takes a program's views off, so that a transformation need not know them, and puts them on what
/// it made. It does nothing to a program without views.
class LiftedViews {
public:
  /// Throws Failure unless each view is ragged or padded, and nothing more.
  explicit LiftedViews(ir::ProgramOp program);

  /// Every input and output [B, length, ...] is then stored as that length says.
  void putOn(ir::ProgramOp program) const;
  /// The same for the program that they came from, whose inputs get their old order back.
  void restore(ir::ProgramOp program) const;

private:
  /// A `ragged`, `lengths` or `report`, without its operand.
  struct Declaration {
    mlir::OperationName op;
    mlir::DictionaryAttr attributes;
    std::string input;
    std::vector<Expr> shape;
  };

  void add(ir::ProgramOp program, bool reports) const;

  llvm::SmallVector<Declaration> declarations;
  mlir::ArrayAttr dimensions;
  mlir::ArrayAttr inputs;
};

} // namespace sparse_attn::views

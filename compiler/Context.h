#pragma once

#include "compiler/Compiler.h"
#include "dialect/SparseAttn/Ops.h"
#include "support/Error.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/MLIRContext.h"
#include "mlir/IR/OwningOpRef.h"

namespace sparse_attn {

void registerDialects(mlir::DialectRegistry &registry);

/// A program's IR in a single-threaded context of its own, which collects diagnostics.
class Session {
public:
  /// Parses and verifies `text` of `parsed`. Throws Failure.
  explicit Session(const ParsedProgram &parsed);

  mlir::MLIRContext &context() { return mlirContext; }
  mlir::ModuleOp module() { return *ownedModule; }
  /// Null once a pass has replaced the program.
  ir::ProgramOp program();

  /// Throws the errors collected so far.
  [[noreturn]] void fail(ErrorKind kind);
  /// The messages of the remarks and warnings so far.
  std::vector<std::string> remarks() { return collectedRemarks; }

private:
  void collect(mlir::Diagnostic &diagnostic);

  std::string fileName;
  std::vector<std::string> errors;
  std::vector<std::string> collectedRemarks;
  mlir::MLIRContext mlirContext;
  mlir::OwningOpRef<mlir::ModuleOp> ownedModule;
};

} // namespace sparse_attn

#pragma once

#include "dialect/SparseAttn/Views.h"

#include "llvm/ADT/StringMap.h"

namespace sparse_attn::ir {

/// Collects what ops demand of shapes and parameters. A demand that is provably broken is an error
/// at the current op, one that provably holds is dropped, and the rest become the signature's
/// requirements, which each call checks. So the verifier and the runtime share one set of rules.
class SignatureBuilder {
public:
  /// Checks the declarations.
  explicit SignatureBuilder(ProgramOp program);

  void setCurrentOp(mlir::Operation *op) { current = op; }
  bool ok() const { return !hasFailed; }
  /// Only the first error is shown: later ones mostly follow from it.
  void error(const std::string &message);

  /// Checks that the names in `expr` are declared, and that its constant parts have a value.
  void checkNumber(const Expr &expr, const std::string &what);
  void checkInteger(const Expr &expr, const std::string &what);

  void requireEqual(const Expr &actual, const std::string &what, const Expr &expected,
                    const std::string &reference);
  void requireBetween(const Expr &value, const std::string &what, const Expr &low,
                      const Expr &high);
  void requireDivides(const Expr &divisor, const std::string &what, const Expr &whole,
                      const std::string &reference);
  /// Makes each `/` of two integers in `expr` a requirement, so that the refusal names both.
  void requireExact(const Expr &expr, const std::string &what);
  void requireFinite(const Expr &value, const std::string &what);
  void require(const Expr &condition, const std::string &message);

  /// Makes the symbols of `expr` part of the specialisation.
  void compile(const Expr &expr);
  void addBucket(const Expr &bucket);
  void preferVectorised(mlir::Value tensor) {
    traits(tensor).usefulAlignment = Alignment::Vectorised;
  }
  void hint(mlir::Value tensor, Signature::Content content, const Expr &limit = 0);
  /// What the signature will say of a tensor, or of the input that it is a view of.
  Signature::Tensor &traits(mlir::Value tensor);

  const std::optional<Requests> &requests() const { return programRequests; }
  bool isDimension(const Expr &size) const;
  /// No request can be longer than this in a dimension.
  void addCapacity(const Expr &dimension, const Expr &capacity);

  Signature finish();

private:
  void declare(SymbolAttr symbol, std::vector<Signature::Symbol> &list);
  void checkInputs();
  void declare(RequirementAttr requirement);
  /// Also checks the expression.
  bool isReal(const Expr &expr, const std::string &what);
  Signature::Tensor describe(mlir::Value tensor);

  ProgramOp program;
  mlir::Operation *current;
  bool hasFailed = false;
  Signature signature;
  llvm::StringMap<bool> symbolIsReal;
  std::set<std::string> compiled;
  std::set<std::string> conditions;
  llvm::DenseMap<mlir::Value, Signature::Tensor> tensors;
  std::optional<Requests> programRequests;
};

} // namespace sparse_attn::ir

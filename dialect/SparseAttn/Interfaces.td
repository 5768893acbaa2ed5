#ifndef SPARSE_ATTN_INTERFACES_TD
#define SPARSE_ATTN_INTERFACES_TD

include "mlir/IR/OpBase.td"

def SparseAttn_AttentionOp : OpInterface<"AttentionOp"> {
  let cppNamespace = "::sparse_attn::ir";
  let description = [{
    An op that visits the pairs of a pattern. Its first two operands are the query and the key.
  }];
  let methods = [
    InterfaceMethod<"", "::mlir::Value", "getQuery">,
    InterfaceMethod<"", "::mlir::Value", "getKey">,
    InterfaceMethod<"", "::mlir::Value", "getValue">,
    InterfaceMethod<"Null for all keys.", "::mlir::Value", "getPattern">,
    InterfaceMethod<"", "::mlir::MutableOperandRange", "getPatternMutable">,
    InterfaceMethod<"", "::std::optional<::sparse_attn::Expr>", "getScale">,
    InterfaceMethod<"", "::std::optional<::sparse_attn::Expr>", "getValueDim">,
    InterfaceMethod<"", "::mlir::Region &", "getScore">,
    InterfaceMethod<"", "bool", "getMaskedTiles">,
    InterfaceMethod<"", "void", "setMaskedTiles", (ins "bool":$masked)>,
  ];
}

def SparseAttn_GradientOp : OpInterface<"GradientOp"> {
  let cppNamespace = "::sparse_attn::ir";
  let description = "An op that stands in backward programs only.";
}

def SparseAttn_PullbackOp : OpInterface<"PullbackOp"> {
  let cppNamespace = "::sparse_attn::ir";
  let description = [{
    An op with the derivative of a scalar region. `pullback(x, dy, batch, head, t, s)` receives that
    region's arguments and the gradient of its result, and gives the gradient of x. On the way,
    `accumulate` adds to the gradients of the tables, which start at 0.
  }];
  let methods = [
    InterfaceMethod<"", "::mlir::Region &", "getPullback">,
    InterfaceMethod<"", "::mlir::OperandRange", "getTables">,
    InterfaceMethod<"", "::mlir::ResultRange", "getDTables">,
  ];
}

#endif

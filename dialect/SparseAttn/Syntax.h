#pragma once

#include "dialect/SparseAttn/Ops.h"

// Pieces of the custom syntax, in the form that `custom<...>` directives call.
namespace sparse_attn::ir {

mlir::ParseResult parseExpr(mlir::AsmParser &parser, ExprAttr &expr);
void printExpr(mlir::AsmPrinter &printer, mlir::Operation *, ExprAttr expr);

/// `name: int = default`; for a dimension, `name = default`.
mlir::ParseResult parseSymbol(mlir::AsmParser &parser, bool typed, SymbolAttr &symbol);
void printSymbol(mlir::AsmPrinter &printer, bool typed, SymbolAttr symbol);

/// `: float[B, S]`, which follows an input's name.
mlir::ParseResult parseInputType(mlir::AsmParser &parser, llvm::StringRef name, InputAttr &input);
void printInputType(mlir::AsmPrinter &printer, InputAttr input);

/// `(a <= b, "message")`
mlir::ParseResult parseRequirement(mlir::AsmParser &parser, RequirementAttr &requirement);
void printRequirement(mlir::AsmPrinter &printer, RequirementAttr requirement);

/// `1 + `, or nothing.
mlir::ParseResult parseOnePlus(mlir::AsmParser &parser, mlir::UnitAttr &present);
void printOnePlus(mlir::AsmPrinter &printer, mlir::Operation *, mlir::UnitAttr present);

using OptionalOperand = std::optional<mlir::OpAsmParser::UnresolvedOperand>;

/// `%k, %v over(%keys)`, where the pattern is optional.
mlir::ParseResult parseSource(mlir::OpAsmParser &parser, OptionalOperand &key,
                              OptionalOperand &value, OptionalOperand &pattern);
void printSource(mlir::OpAsmPrinter &printer, mlir::Operation *, mlir::Value key, mlir::Value value,
                 mlir::Value pattern);

/// `(%a, %b) { ... }`, where all arguments are i32.
mlir::ParseResult parseIndexRegion(mlir::OpAsmParser &parser, mlir::Region &region);
void printIndexRegion(mlir::OpAsmPrinter &printer, mlir::Operation *, mlir::Region &region);

/// The same, but the first argument is f32.
mlir::ParseResult parseScoreRegion(mlir::OpAsmParser &parser, mlir::Region &region);
void printScoreRegion(mlir::OpAsmPrinter &printer, mlir::Operation *op, mlir::Region &region);

using UnresolvedOperands = llvm::SmallVectorImpl<mlir::OpAsmParser::UnresolvedOperand>;

/// `(%x, %dy, %a, %b) { ... }`, where the first two arguments are f32.
mlir::ParseResult parsePullbackRegion(mlir::OpAsmParser &parser, mlir::Region &region);
void printPullbackRegion(mlir::OpAsmPrinter &printer, mlir::Operation *op, mlir::Region &region);

/// ` tables(%a, %b)`, or nothing. Each table has a result.
mlir::ParseResult parseTables(mlir::OpAsmParser &parser, UnresolvedOperands &tables,
                              llvm::SmallVectorImpl<mlir::Type> &results);
void printTables(mlir::OpAsmPrinter &printer, mlir::Operation *, mlir::OperandRange tables,
                 mlir::TypeRange);

/// `(%a, %b), (%c, %d)`
mlir::ParseResult parsePairs(mlir::OpAsmParser &parser, UnresolvedOperands &firsts,
                             UnresolvedOperands &seconds);
void printPairs(mlir::OpAsmPrinter &printer, mlir::Operation *, mlir::OperandRange firsts,
                mlir::OperandRange seconds);

/// `a = %a, b = %b`
mlir::ParseResult parseOutputs(mlir::OpAsmParser &parser, UnresolvedOperands &values,
                               mlir::ArrayAttr &names);
void printOutputs(mlir::OpAsmPrinter &printer, mlir::Operation *, mlir::OperandRange values,
                  mlir::ArrayAttr names);

} // namespace sparse_attn::ir

#ifndef CODEGEN_PASSES_TD
#define CODEGEN_PASSES_TD

include "mlir/Pass/PassBase.td"

def DistributePass : Pass<"tile-distribute", "::mlir::ModuleOp"> {
  let summary = "Rewrites scheduled kernels as the code of one thread";
  let description = [{
    Needs layouts and offsets. Tiles become register arrays, roles become branches on the warp's
    number, and every access, product and barrier becomes calls to the device header, with its
    addresses, descriptors and phases computed.
  }];
}

def ToEmitCPass : Pass<"tile-to-emitc", "::mlir::ModuleOp"> {
  let summary = "Converts distributed kernels to EmitC";
  let description = [{
    Each kernel becomes a function of one struct, with a field for each value that the host passes.
    Kernels and fields are numbered, so no name from the program reaches the source. An op with no
    conversion is an error.
  }];
  let dependentDialects = ["::mlir::emitc::EmitCDialect"];
}

#endif

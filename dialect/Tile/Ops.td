#ifndef TILE_OPS_TD
#define TILE_OPS_TD

include "dialect/Tile/Dialect.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

include "dialect/Tile/StructureOps.td"
include "dialect/Tile/ValueOps.td"
include "dialect/Tile/SharedOps.td"
include "dialect/Tile/WordOps.td"
include "dialect/Tile/ThreadOps.td"

#endif

#ifndef TILE_DIALECT_TD
#define TILE_DIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::sparse_attn::tile";
  let summary = "GPU kernels as operations on tiles (internal)";
  let description = [{
    A kernel passes through three forms, all in this dialect beside `arith`, `math` and `scf`:

    1. **Sequential**: a `tile.work` loop that loads, multiplies and stores whole tiles.
    2. **Scheduled**: roles that exchange tiles through shared buffers, channels and hand-offs.
    3. **Distributed**: what one thread does, on register arrays, by calls to the device header.

    A tile is a builtin `tensor`: a matrix, or a list of row numbers. Global memory is a `memref`.
    Scalar ops run in every thread of their role.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
                           "::mlir::scf::SCFDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

class Tile_Type<string name, string keyword> : TypeDef<Tile_Dialect, name> {
  let mnemonic = keyword;
}
class Tile_Attr<string name, string keyword> : AttrDef<Tile_Dialect, name> {
  let mnemonic = keyword;
}
class Tile_Enum<string name, string summary, list<string> cases>
    : I32EnumAttr<name, summary, !foreach(i, !range(cases),
          I32EnumAttrCase<!toupper(!substr(cases[i], 0, 1)) # !substr(cases[i], 1), i, cases[i]>)> {
  let cppNamespace = "::sparse_attn::tile";
}

def Tile_Buffer : Tile_Type<"Buffer", "buffer"> {
  let summary = "a matrix in shared memory";
  let parameters = (ins "int64_t":$rows, "int64_t":$columns, "::mlir::Type":$elementType);
  let assemblyFormat = "`<` $rows `,` $columns `,` $elementType `>`";
}
def Tile_Channel : Tile_Type<"Channel", "channel"> {
  let summary = "a ring of slots that one role fills and others read";
}
def Tile_Handoff : Tile_Type<"Handoff", "handoff"> {
  let summary = "named barriers at which one side signals and the other waits";
}
def Tile_Registers : Tile_Type<"Registers", "registers"> {
  let summary = "an array in one thread's registers";
  let parameters = (ins "int64_t":$count, "::mlir::Type":$elementType);
  let assemblyFormat = "`<` $count `,` $elementType `>`";
}
def Tile_Descriptor : Tile_Type<"TensorMap", "tensor_map"> {
  let summary = "a TMA descriptor among the kernel's arguments";
}

def Tile_Alignment : Tile_Enum<"Strides", "what is known of a tensor's strides",
                               ["strided", "contiguous", "vectorised"]>;
def Tile_Eviction : Tile_Enum<"Eviction", "how soon L2 may drop the data",
                              ["normal", "first", "last"]>;
def Tile_Id : Tile_Enum<"Id", "a position in the grid", ["block", "blocks", "warpgroup", "thread"]>;
def Tile_Combiner : Tile_Enum<"Combiner", "a reduction", ["sum", "max"]>;
def Tile_BufferLayout : Tile_Enum<"BufferLayout", "the order of a buffer's bytes",
                                  ["swizzled", "plain", "linear"]>;
def Tile_ScheduleKind : I32EnumAttr<"ScheduleKind", "a designed schedule", [
    I32EnumAttrCase<"Portable", 0, "portable">, I32EnumAttrCase<"QueryMajor", 1, "query_major">,
    I32EnumAttrCase<"GatherPipeline", 2, "gather_pipeline">,
    I32EnumAttrCase<"Streaming", 3, "streaming">, I32EnumAttrCase<"FewRows", 4, "few_rows">,
    I32EnumAttrCase<"GradientTiles", 5, "gradient_tiles">,
    I32EnumAttrCase<"GradientFewRows", 6, "gradient_few_rows">,
    I32EnumAttrCase<"GradientScatter", 7, "gradient_scatter">]> {
  let cppNamespace = "::sparse_attn::tile";
}

def Tile_Layout : Tile_Attr<"Layout", "layout"> {
  let summary = "Which thread holds which element of a tile";
  let description = [{
    The atom is the tensor cores' 16 x 8 fragment. Warp `w` holds the 16 rows from
    `16 * (w % rowWarps)` and share `w / rowWarps` of the columns, any whole number of atoms wide.
    Within that, element `i` of lane `l` is

        row l / 4 + 8 * (i / 2 % 2), column 8 * (i / 4) + 2 * (l % 4) + i % 2.

    So element 7 of lane 5 is row 9, column 11. 16-bit elements pair up in a register, and four such
    registers are one left operand of a product, which is why scores become weights without moving.

    A thread has two rows, which it shares with the other three lanes of its quad. A tile with one
    column is repeated in all four; a tile with four columns gives each lane one. A tile with
    one row is repeated in every quad.

    A list is laid out for gathering. Up to 32 entries, lane `l` of every warp holds entry `l`.
    A longer one is cut into `rowWarps` runs, and a warp holds its own run in the same way.
  }];
  let parameters = (ins "int64_t":$rowWarps, "int64_t":$columnWarps);
  let assemblyFormat = "`<` $rowWarps `,` $columnWarps `>`";
}

def Tile_Schedule : Tile_Attr<"Schedule", "schedule"> {
  let summary = "Every tuning choice for one attention or score kernel";
  let description = [{
    A work item has `queries * heads` rows and `values` output columns, of which scores have none.
    It visits `keys` keys in a
    step, and multiplies `depth` channels at once. `stages` buffers hold keys and `queryStages`
    hold queries. `resident` channels of the queries stay in registers. With `stagedOutput`,
    results leave through shared memory. `occupancy` blocks share a multiprocessor.
    If `tight`, the roles that load give all the registers they can to those that compute.
    A portable schedule with two `stages` copies the keys while
    it multiplies the values, and the reverse.

    A kernel for the gradients of keys swaps the sides: an item has the `keys`, and a step the
    `queries * heads` rows, which come in `runs` runs of consecutive queries.
  }];
  let parameters = (ins EnumParameter<Tile_ScheduleKind>:$kind, "int64_t":$queries,
                        "int64_t":$heads, "int64_t":$keys, "int64_t":$depth, "int64_t":$values,
                        DefaultValuedParameter<"int64_t", "1">:$stages,
                        DefaultValuedParameter<"int64_t", "1">:$queryStages,
                        DefaultValuedParameter<"int64_t", "0">:$resident,
                        DefaultValuedParameter<"bool", "false">:$stagedOutput,
                        DefaultValuedParameter<"int64_t", "1">:$occupancy,
                        DefaultValuedParameter<"bool", "false">:$tight,
                        DefaultValuedParameter<"int64_t", "1">:$runs);
  let assemblyFormat = [{
    `<` $kind `,`
    struct($queries, $heads, $keys, $depth, $values, $stages, $queryStages, $resident, $stagedOutput,
           $occupancy, $tight, $runs)
    `>`
  }];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int64_t getRows() const { return getQueries() * getHeads(); }
  }];
}

class Tile_Op<string keyword, list<Trait> traits = []> : Op<Tile_Dialect, keyword, traits>;

def Tile_Matrix : RankedTensorOf<[F32, BF16, F16, F8E4M3FN, I32],
                                 [HasAnyRankOfPred<[2]>, HasStaticShapePred],
                                 "matrix tile">;
def Tile_List : RankedTensorOf<[I32], [HasAnyRankOfPred<[1]>, HasStaticShapePred], "list tile">;
def Tile_Global : MemRefOf<[F32, BF16, F16, F8E4M3FN, I64, I32, I8, I1]>;
def Tile_Scalar : AnyTypeOf<[I1, I32, I64, F32]>;

#endif

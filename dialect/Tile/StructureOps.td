// Kernels, their division among warps, and what the host passes in.

def Tile_KernelOp : Tile_Op<"kernel", [IsolatedFromAbove, NoTerminator, NoRegionArguments,
                                       SingleBlock, HasParent<"::mlir::ModuleOp">]> {
  let summary = "A kernel; those of a module run in order";
  let description = [{
    Runs on `blocks` blocks of `warps` warps. A kernel and those that `follow` it run
    together `rounds` times, with `_round` counting. Both are host expressions. `occupancy` blocks must fit
    on a multiprocessor. `shared_bytes` is set by `tile-allocate`.
  }];
  let arguments = (ins StrAttr:$title, ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<32>]>:$warps,
                       StrAttr:$blocks, DefaultValuedStrAttr<StrAttr, "1">:$rounds,
                       UnitAttr:$follows, OptionalAttr<Tile_Schedule>:$schedule,
                       DefaultValuedAttr<I64Attr, "1">:$occupancy,
                       OptionalAttr<I64Attr>:$shared_bytes);
  let regions = (region SizedRegion<1>:$region);
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins "::llvm::StringRef":$title, "int64_t":$warps,
                                 "const Expr &":$blocks, CArg<"const Expr &", "1">:$rounds)>];
  let assemblyFormat = "$title `warps` $warps `blocks` $blocks attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

def Tile_RequireOp : Tile_Op<"require", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "Refuses a launch for which the host expression is 0";
  let arguments = (ins StrAttr:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict";
  let hasVerifier = 1;
}

def Tile_WorkOp : Tile_Op<"work", [NoTerminator, SingleBlock, RecursiveMemoryEffects]> {
  let summary = "Runs each of `count` independent work items once, in some block";
  let description = [{ Unless a schedule does otherwise, blocks stride through the items. }];
  let arguments = (ins I32:$count);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$count attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

def Tile_RoleOp : Tile_Op<"role", [NoTerminator, NoRegionArguments, SingleBlock,
                                   HasParent<"KernelOp">]> {
  let summary = "Code for some of a block's warps";
  let description = [{
    Roles end their kernel, take its warps in order, and run side by side. Each thread has
    `registers` registers, on which the roles of one warpgroup agree; or, if that is 0 in all roles,
    as many as the launch gives. A `solo` role is one thread of
    one warp. `barrier` serves `tile.sync`, and is set by `tile-allocate`.
  }];
  let arguments = (ins StrAttr:$title, ConfinedAttr<I64Attr, [IntPositive]>:$warps,
                       I64Attr:$registers, UnitAttr:$solo, OptionalAttr<I64Attr>:$barrier);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $title `warps` $warps `registers` $registers (`solo` $solo^)? attr-dict-with-keyword $region
  }];
  let extraClassDeclaration = [{ int64_t getFirstWarp(); }];
  let hasVerifier = 1;
}

def Tile_CommentOp : Tile_Op<"comment"> {
  let summary = "Names a phase in the emitted source; letters, digits and simple punctuation only";
  let arguments = (ins StrAttr:$text);
  let assemblyFormat = "$text attr-dict";
  let hasVerifier = 1;
}

def Tile_TensorOp : Tile_Op<"tensor", [Pure, AttrSizedOperandSegments]> {
  let summary = "A tensor in global memory";
  let description = [{
    `sizes` are host expressions. A name that starts with `_` is a temporary in the workspace; a
    `cleared` one is zero when the kernel starts. With `axes`, axis `i` here is axis `axes[i]` in
    memory; the last stays last. The rest serves storage views.

    - An axis -1 has no counterpart in memory, and its stride is `pitch` bytes. The tensor starts
      `offset` bytes in. So it can be one field of records.
    - `window` holds an origin and an extent for each of the `windowed` axes. Index i is in range if
      it is below the extent, and stands for `origin + i`. The window lies within `sizes`.
    - With `pages`, axes 0 and 1 of `sizes` count pages and their rows, and a window gives the
      extent of axis 1. Row i is row `i % size` of page `pages[0, i / size]`, and is out of range if
      there is no such page. A gather's list holds `page * size + row` already.
    - With `fields`, the tensor is quantised, and can only be copied. They are the codes, perhaps
      their scales, and perhaps bf16 for the columns that follow. The scales have the tensor's last axes,
      but one for each `group` columns.
  }];
  let arguments = (ins StrAttr:$tensor_name, StrArrayAttr:$sizes, Tile_Alignment:$strides,
                       UnitAttr:$cleared, OptionalAttr<DenseI64ArrayAttr>:$axes,
                       Variadic<I32>:$window, Optional<MemRefOf<[I32]>>:$pages,
                       Variadic<Tile_Global>:$fields, OptionalAttr<DenseI64ArrayAttr>:$windowed,
                       DefaultValuedAttr<I64Attr, "0">:$offset,
                       DefaultValuedAttr<I64Attr, "0">:$pitch,
                       DefaultValuedAttr<I64Attr, "1">:$group);
  let results = (outs Tile_Global:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::llvm::StringRef":$name,
                                 "::mlir::ArrayAttr":$sizes, "Strides":$strides, "bool":$cleared,
                                 "::mlir::DenseI64ArrayAttr":$axes), [{
    build($_builder, $_state, type, name, sizes, strides, cleared, axes, {}, {}, {}, {});
  }]>];
  let assemblyFormat = [{
    $tensor_name $sizes $strides (`cleared` $cleared^)? (`window` `(` $window^ `)`)?
    (`pages` `(` $pages^ `:` type($pages) `)`)? (`fields` `(` $fields^ `:` type($fields) `)`)?
    attr-dict `:` type($result)
  }];
  let extraClassDeclaration = [{ 
    Expr getSize(int64_t axis);
    /// The origin and the extent of an axis, or nothing.
    ::mlir::ValueRange getWindowOf(int64_t axis);
    int64_t getAxisInMemory(int64_t axis) { return getAxes() ? (*getAxes())[axis] : axis; }
  }];
  let hasVerifier = 1;
}

def Tile_ScalarOp : Tile_Op<"scalar", [Pure]> {
  let summary = "The value of a host expression";
  let arguments = (ins StrAttr:$expression);
  let results = (outs AnyTypeOf<[I32, I64, F32]>:$result);
  let assemblyFormat = "$expression attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_IdOp : Tile_Op<"id", [Pure]> {
  let summary = "The block's number, the number of blocks, or a position within the role";
  let arguments = (ins Tile_Id:$kind);
  let results = (outs I32:$result);
  let assemblyFormat = "$kind attr-dict";
}

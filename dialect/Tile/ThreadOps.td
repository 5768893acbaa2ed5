// The distributed form: what one thread does.

def Tile_RegistersOp : Tile_Op<"registers", [MemoryEffects<[MemAlloc]>]> {
  let summary = "An uninitialised array; its indices must be constant once loops are unrolled";
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
}

class Tile_IsElement<string value>
    : TypesMatchWith<"the value has the array's element type", "array", value,
                     "::llvm::cast<RegistersType>($_self).getElementType()">;

def Tile_ExtractOp : Tile_Op<"extract", [MemoryEffects<[MemRead]>, Tile_IsElement<"result">]> {
  let summary = "Reads a register";
  let arguments = (ins Tile_Registers:$array, I32:$index);
  let results = (outs Tile_Scalar:$result);
  let assemblyFormat = "$array `[` $index `]` attr-dict `:` qualified(type($array))";
}

def Tile_InsertOp : Tile_Op<"insert", [MemoryEffects<[MemWrite]>, Tile_IsElement<"value">]> {
  let summary = "Writes a register";
  let arguments = (ins Tile_Scalar:$value, Tile_Registers:$array, I32:$index);
  let assemblyFormat = "$value `,` $array `[` $index `]` attr-dict `:` qualified(type($array))";
}

def Tile_TailOp : Tile_Op<"tail", [Pure, AllTypesMatch<["array", "result"]>]> {
  let summary = "An array from `index` on, as an operand of a call";
  let arguments = (ins Tile_Registers:$array, I32:$index);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = "$array `[` $index `]` attr-dict `:` qualified(type($array))";
}

def Tile_CallOp : Tile_Op<"call", [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Calls a function of the device header";
  let description = [{
    `template_arguments` are words and numbers. An unused call is dropped if it is `pure`, or if it
    only `reads`; equal pure calls merge.
  }];
  let arguments = (ins StrAttr:$callee, StrArrayAttr:$template_arguments,
                       Variadic<AnyTypeOf<[Tile_Scalar, Tile_Registers, Tile_Descriptor]>>:$inputs,
                       UnitAttr:$pure, UnitAttr:$reads);
  let results = (outs Optional<Tile_Scalar>:$result);
  let assemblyFormat = [{
    $callee $template_arguments `(` $inputs `)` attr-dict `:` functional-type($inputs, results)
  }];
  let hasVerifier = 1;
}

def Tile_AddressOp : Tile_Op<"address", [Pure]> {
  let summary = "Where a tensor starts";
  let arguments = (ins Tile_Global:$tensor);
  let results = (outs I64:$result);
  let assemblyFormat = "$tensor attr-dict `:` type($tensor)";
}

def Tile_StrideOp : Tile_Op<"stride", [Pure]> {
  let summary = "The stride of an axis, in bytes";
  let arguments = (ins Tile_Global:$tensor, I64Attr:$axis);
  let results = (outs I64:$result);
  let assemblyFormat = "$tensor `axis` $axis attr-dict `:` type($tensor)";
}

def Tile_TensorMapOp : Tile_Op<"describe", [Pure]> {
  let summary = "The TMA descriptor for boxes of a tensor";
  let description = [{
    The box has a side for each axis of the tensor, which is 0 if the descriptor leaves it out. See
    `Plan::Argument::slidingAxis` for `sliding`.
  }];
  let arguments = (ins Tile_Global:$tensor, DenseI64ArrayAttr:$box, OptionalAttr<I64Attr>:$sliding);
  let results = (outs Tile_Descriptor:$result);
  let assemblyFormat = "$tensor `box` $box attr-dict `:` type($tensor)";
}

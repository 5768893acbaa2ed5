// Searching and counting, where the data decide which words a thread touches.

def Tile_ReadQuadOp : Tile_Op<"read_quad", [MemoryEffects<[MemRead]>]> {
  let summary = "Four neighbours on the last axis of a tensor that this kernel does not write";
  let description = [{ All four must be in range, and the first aligned to 16 bytes. }];
  let arguments = (ins MemRefOf<[F32]>:$tensor, Variadic<I32>:$indices);
  let results = (outs F32:$first, F32:$second, F32:$third, F32:$fourth);
  let assemblyFormat = "$tensor `[` $indices `]` attr-dict `:` type($tensor)";
  let hasVerifier = 1;
}

def Tile_SkewOp : Tile_Op<"skew", [Pure]> {
  let summary = "How many elements precede this one in its cache line of 128 bytes";
  let arguments = (ins MemRefOf<[F32]>:$tensor, Variadic<I32>:$indices);
  let results = (outs I32:$result);
  let assemblyFormat = "$tensor `[` $indices `]` attr-dict `:` type($tensor)";
  let hasVerifier = 1;
}

// The buffer is one column of i32. Four words at once start at a multiple of four.
class Tile_WordOp<string keyword, list<Trait> traits> : Tile_Op<keyword, traits> {
  let hasVerifier = 1;
}

def Tile_GetWordsOp : Tile_WordOp<"get_words", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads one word of a buffer, or four";
  let arguments = (ins Tile_Buffer:$buffer, I32:$index);
  let results = (outs Variadic<I32>:$words);
  let assemblyFormat = [{
    $buffer `[` $index `]` attr-dict `:` qualified(type($buffer)) `->` type($words)
  }];
}

def Tile_PutWordsOp : Tile_WordOp<"put_words", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes one word of a buffer, or four, if `condition` holds";
  let arguments = (ins Variadic<I32>:$words, Tile_Buffer:$buffer, I32:$index, I1:$condition);
  let assemblyFormat = [{
    $words `to` $buffer `[` $index `]` `if` $condition attr-dict `:` qualified(type($buffer))
  }];
}

def Tile_AddWordOp : Tile_WordOp<"add_word", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Adds to a word of a buffer atomically, modulo 2^32, if `condition` holds";
  let description = [{ Gives the word's earlier value, or 0 without `condition`. }];
  let arguments = (ins I32:$value, Tile_Buffer:$buffer, I32:$index, I1:$condition);
  let results = (outs I32:$result);
  let assemblyFormat = [{
    $value `to` $buffer `[` $index `]` `if` $condition attr-dict `:` qualified(type($buffer))
  }];
}

// As for `tile.shuffle`, the write effect keeps these where all lanes reach them.
def Tile_ScanLanesOp : Tile_Op<"scan_lanes", [MemoryEffects<[MemWrite]>,
                                              AllTypesMatch<["value", "result"]>]> {
  let summary = "The wrapping sum of `value` over this lane and those before it";
  let arguments = (ins AnyTypeOf<[I32, I64]>:$value);
  let results = (outs AnyTypeOf<[I32, I64]>:$result);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

def Tile_ReduceLanesOp : Tile_Op<"reduce_lanes", [MemoryEffects<[MemWrite]>,
                                                  AllTypesMatch<["value", "result"]>]> {
  let summary = "The wrapping sum, or for i32 the signed maximum, of `value` over the warp";
  let arguments = (ins Tile_Combiner:$combiner, AnyTypeOf<[I32, I64]>:$value);
  let results = (outs AnyTypeOf<[I32, I64]>:$result);
  let assemblyFormat = "$combiner $value attr-dict `:` type($value)";
  let hasVerifier = 1;
}

// Shared memory, and the synchronisation around it.

def Tile_AllocOp : Tile_Op<"alloc", [MemoryEffects<[MemAlloc]>, HasParent<"KernelOp">]> {
  let summary = "`slots` buffers, which live as long as the kernel; the result is the first";
  let description = [{
    `tile-assign-layouts` sets `layout`, and `tile-allocate` sets `offset`.

    - `swizzled`: slabs 128 bytes wide, in which the 16-byte piece `c` of row `r` is at
      `128 * r + 16 * (c ^ r % 8)`. TMA, `wgmma` and `ldmatrix` all read it without conflicts.
    - `plain`: piece `c` of row `r` is at `16 * (rows * c + r)`. Wastes nothing at odd widths.
    - `linear`: one column of words.
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$slots,
                       OptionalAttr<Tile_BufferLayout>:$layout, OptionalAttr<I64Attr>:$offset);
  let results = (outs Tile_Buffer:$result);
  let assemblyFormat = [{
    $slots (`layout` $layout^)? (`at` $offset^)? attr-dict `:` qualified(type($result))
  }];
  let extraClassDeclaration = [{ int64_t getSlotBytes(); }];
}

def Tile_ViewOp : Tile_Op<"view", [Pure]> {
  let summary = "One slot of an allocation, from `column` on";
  let arguments = (ins Tile_Buffer:$source, I32:$slot, I64Attr:$column);
  let results = (outs Tile_Buffer:$result);
  let assemblyFormat = [{
    $source `[` $slot `]` `from` $column attr-dict `:` qualified(type($source)) `->`
    qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Tile_CopyOp : Tile_BoxOp<"copy", []> {
  let summary = "Starts to copy a box into a buffer";
  let description = [{
    With `channel`, one thread hands the box to TMA, and the slot is full once it has landed.
    Otherwise the role's threads share the copy, which `tile.copy_wait` or `tile.commit` completes.
    TMA may fill only some rows, from `row` on, which is a multiple of 8.
  }];
  let arguments = !con(sourceArguments,
                       (ins Tile_Buffer:$buffer, Optional<Tile_Channel>:$channel,
                            Optional<I32>:$slot, Tile_Eviction:$eviction,
                            DefaultValuedAttr<I64Attr, "0">:$row));
  let assemblyFormat = sourceFormat # [{
    `to` $buffer (`filling` $channel^ `[` $slot `]`)? `evict` $eviction attr-dict `:` type($tensor)
    `->` qualified(type($buffer))
  }];
}

def Tile_CopyWaitOp : Tile_Op<"copy_wait"> {
  let summary = "Waits for this thread's copies";
  let assemblyFormat = "attr-dict";
}

def Tile_UnpackOp : Tile_Op<"unpack"> {
  let summary = "Dequantises records in one buffer to 16-bit floats in another";
  let description = [{
    A row of `records` has an e4m3 code for each column of `buffer`, and then an f32 scale for each
    128 codes. Each warp unpacks the 16 rows that it has copied, once its `tile.copy_wait` is over,
    and may then copy to them again. The code for NaN is read as 480.
  }];
  let arguments = (ins Tile_Buffer:$records, Tile_Buffer:$buffer);
  let assemblyFormat = [{
    $records `to` $buffer attr-dict `:` qualified(type($records)) `->` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Tile_PutOp : Tile_Op<"put"> {
  let summary = "Writes a 16-bit tile, a column of f32 or an i32 to a buffer";
  let arguments = (ins AnyTypeOf<[Tile_Matrix, I32]>:$value, Tile_Buffer:$buffer);
  let assemblyFormat = "$value `,` $buffer attr-dict `:` type($value) `->` qualified(type($buffer))";
  let hasVerifier = 1;
}

def Tile_PublishOp : Tile_Op<"publish"> {
  let summary = "Writes the `tile.presence` of a list of 64 to a buffer of two words";
  let arguments = (ins Tile_List:$list, I32:$limit, Tile_Buffer:$buffer);
  let assemblyFormat = [{
    $list `below` $limit `,` $buffer attr-dict `:` type($list) `->` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Tile_GetOp : Tile_Op<"get"> {
  let summary = "Reads what `tile.copy`, `tile.put` or `tile.publish` wrote";
  let description = [{ A row of f32 is read from the words that `tile.put_words` wrote. }];
  let arguments = (ins Tile_Buffer:$buffer);
  let results = (outs AnyTypeOf<[Tile_Matrix, I32, I64]>:$result);
  let assemblyFormat = "$buffer attr-dict `:` qualified(type($buffer)) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_FenceOp : Tile_Op<"fence"> {
  let summary = "Orders what threads wrote or copied to shared memory before async products read it";
  let assemblyFormat = "attr-dict";
}

def Tile_SyncOp : Tile_Op<"sync"> {
  let summary = "A barrier for all threads of the role";
  let assemblyFormat = "attr-dict";
}

def Tile_ChannelOp : Tile_Op<"channel", [HasParent<"KernelOp">]> {
  let summary = "A ring of `slots`, each with a full and an empty barrier";
  let description = [{
    The producer acquires and commits the slots in turn; each reader waits for and releases them in
    the same order. Every role keeps its own place in the ring, which outlives work items.
    `tile-allocate` sets `offset`, and counts the arrivals from the roles that commit and release.
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$slots, OptionalAttr<I64Attr>:$offset,
                       OptionalAttr<I64Attr>:$full_count, OptionalAttr<I64Attr>:$empty_count);
  let results = (outs Tile_Channel:$result);
  let assemblyFormat = "$slots attr-dict";
}

class Tile_NextSlotOp<string keyword, string text> : Tile_Op<keyword> {
  let summary = text;
  let arguments = (ins Tile_Channel:$channel);
  let results = (outs I32:$slot);
  let assemblyFormat = "$channel attr-dict";
}
def Tile_AcquireOp : Tile_NextSlotOp<"acquire", "Waits until the next slot is empty">;
def Tile_WaitOp : Tile_NextSlotOp<"wait", "Waits until the next slot is full">;
def Tile_AdvanceOp : Tile_NextSlotOp<"advance", "Moves to the next slot without waiting">;

def Tile_CommitOp : Tile_Op<"commit"> {
  let summary = "Makes a slot full once the role's copies have landed";
  let description = [{
    `stores` also covers ordinary writes, at the price of one more arrival from each warp. A solo
    role's commit always covers them.
  }];
  let arguments = (ins Tile_Channel:$channel, I32:$slot, UnitAttr:$stores);
  let assemblyFormat = "$channel `[` $slot `]` (`stores` $stores^)? attr-dict";
}

def Tile_ReleaseOp : Tile_Op<"release"> {
  let summary = "Gives a slot back; `alone` does so for the channel's other readers, who advance";
  let arguments = (ins Tile_Channel:$channel, I32:$slot, UnitAttr:$alone);
  let assemblyFormat = "$channel `[` $slot `]` (`alone` $alone^)? attr-dict";
}

def Tile_HandoffOp : Tile_Op<"handoff", [HasParent<"KernelOp">]> {
  let summary = "`slots` named barriers between two roles, or two warpgroups of one role";
  let description = [{ `tile-allocate` sets the first `barrier` and counts the `threads`. }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$slots, OptionalAttr<I64Attr>:$barrier,
                       OptionalAttr<I64Attr>:$threads);
  let results = (outs Tile_Handoff:$result);
  let assemblyFormat = "$slots attr-dict";
}

class Tile_MeetOp<string keyword, string text> : Tile_Op<keyword> {
  let summary = text;
  let arguments = (ins Tile_Handoff:$handoff, I32:$slot);
  let assemblyFormat = "$handoff `[` $slot `]` attr-dict";
}
def Tile_SignalOp : Tile_MeetOp<"signal", "Lets the other side go on, without waiting">;
def Tile_AwaitOp : Tile_MeetOp<"await", "Waits for the other side's signal">;

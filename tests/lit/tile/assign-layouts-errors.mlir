// RUN: sparse-attn-opt %s --tile-assign-layouts --split-input-file --verify-diagnostics

tile.kernel "k" warps 4 blocks "1" {
  %i = tile.id block
  %t = tile.tensor "x" ["N", "64"] vectorised : memref<?x64xbf16>
  // expected-error @below {{cannot give a tile in registers; use tile.map, and tile-schedule first}}
  %a = tile.load %t[%i, %i] box [64, 64] : memref<?x64xbf16> -> tensor<64x64xbf16>
}

// -----

tile.kernel "k" warps 4 blocks "1" {
  %x = tile.scalar "scale" : f32
  // expected-error @below {{has a tile that 4 warps cannot hold}}
  %a = tile.map() : () -> tensor<48x64xf32> {
  ^bb0(%a0: i32, %a1: i32):
    tile.yield %x : f32
  }
}

// -----

tile.kernel "k" warps 4 blocks "1" {
  // expected-error @below {{has a tile that 4 warps cannot hold}}
  %a = tile.map() : () -> tensor<256xi32> {
  ^bb0(%a0: i32):
    tile.yield %a0 : i32
  }
}

// -----

tile.kernel "k" warps 8 blocks "1" {
  %x = tile.scalar "scale" : f32
  %a = tile.map() : () -> tensor<64x128xf32> {
  ^bb0(%a0: i32, %a1: i32):
    tile.yield %x : f32
  }
  // expected-error @below {{needs each row in one warp}}
  %r = tile.reduce max %a : tensor<64x128xf32> -> tensor<64x1xf32>
}

// -----

tile.kernel "k" warps 4 blocks "1" {
  %x = tile.scalar "scale" : f32
  %a = tile.map() : () -> tensor<64x64xf32> {
  ^bb0(%a0: i32, %a1: i32):
    tile.yield %x : f32
  }
  // expected-error @below {{needs b in a buffer}}
  %r = tile.mma %a, %a : tensor<64x64xf32>, tensor<64x64xf32> -> tensor<64x64xf32>
}

// -----

tile.kernel "k" warps 4 blocks "1" {
  %b = tile.alloc 1 : !tile.buffer<64, 64, f32>
  // expected-error @below {{of f32 needs a in a buffer if b is transposed, and else in registers}}
  %r = tile.mma %b, %b : !tile.buffer<64, 64, f32>, !tile.buffer<64, 64, f32> -> tensor<64x64xf32>
}

// -----

tile.kernel "k" warps 4 blocks "1" {
  %b = tile.alloc 1 : !tile.buffer<64, 64, f8E4M3FN>
  // expected-error @below {{of 8-bit floats must be async, with a in a buffer}}
  %r = tile.mma %b, %b transposed : !tile.buffer<64, 64, f8E4M3FN>, !tile.buffer<64, 64, f8E4M3FN> -> tensor<64x64xf32>
}

// -----

tile.kernel "k" warps 4 blocks "1" {
  %i = tile.id block
  %a = tile.map() : () -> tensor<64xi32> {
  ^bb0(%a0: i32):
    tile.yield %a0 : i32
  }
  // expected-error @below {{needs a list that one warp holds; use tile.publish}}
  %p = tile.presence %a below %i : tensor<64xi32>
}

// -----

tile.kernel "k" warps 4 blocks "1" {
  %i = tile.id block
  %t = tile.tensor "x" ["N", "64"] vectorised : memref<?x64xbf16>
  %b = tile.alloc 1 : !tile.buffer<48, 64, bf16>
  // expected-error @below {{needs 4 rows for each warp, or a multiple of 8}}
  tile.copy %t[%i, %i] box [48, 64] to %b evict normal : memref<?x64xbf16> -> !tile.buffer<48, 64, bf16>
}

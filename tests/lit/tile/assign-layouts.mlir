// RUN: sparse-attn-opt %s --tile-assign-layouts | FileCheck %s

tile.kernel "tiles" warps 8 blocks "1" {
  // CHECK: tensor<128x48xi32, #tile.layout<8, 1>>
  %tall = tile.map() : () -> tensor<128x48xi32> {
  ^bb0(%row: i32, %column: i32):
    tile.yield %row : i32
  }
  // Warps that the rows leave over share the columns.
  // CHECK: tensor<64x512xi32, #tile.layout<4, 2>>
  %wide = tile.map() : () -> tensor<64x512xi32> {
  ^bb0(%row: i32, %column: i32):
    tile.yield %row : i32
  }
}

tile.kernel "buffers" warps 4 blocks "1" {
  // CHECK: layout linear : !tile.buffer<64, 1, f32>
  %column = tile.alloc 1 : !tile.buffer<64, 1, f32>
  // CHECK: layout plain : !tile.buffer<64, 80, bf16>
  %left = tile.alloc 1 : !tile.buffer<64, 80, bf16>
  // CHECK: layout swizzled : !tile.buffer<32, 80, bf16>
  %right = tile.alloc 1 : !tile.buffer<32, 80, bf16>
  %product = tile.mma %left, %right transposed
      : !tile.buffer<64, 80, bf16>, !tile.buffer<32, 80, bf16> -> tensor<64x32xf32>
}

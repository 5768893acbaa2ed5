// RUN: sparse-attn-opt %s --tile-distribute --split-input-file --verify-diagnostics

// expected-error @below {{must pass tile-allocate first}}
tile.kernel "k" warps 4 blocks "1" {
}

// -----

tile.kernel "k" warps 4 blocks "1" attributes {shared_bytes = 0 : i64} {
  %x = tile.scalar "scale" : f32
  // expected-error @below {{must pass tile-assign-layouts first}}
  %a = tile.map() : () -> tensor<64x64xf32> {
  ^bb0(%a0: i32, %a1: i32):
    tile.yield %x : f32
  }
}

// -----

tile.kernel "k" warps 4 blocks "1" attributes {shared_bytes = 0 : i64} {
  %x = tile.scalar "scale" : f32
  // expected-error @below {{must pass tile-assign-layouts first}}
  %a = tile.map() : () -> tensor<64x64xf32, #tile.layout<4, 0>> {
  ^bb0(%a0: i32, %a1: i32):
    tile.yield %x : f32
  }
}

// RUN: sparse-attn-opt %s --split-input-file --verify-diagnostics

tile.kernel "k" warps 1 blocks "1" {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1.0 : f32
  %true = arith.constant true
  %sums = tile.tensor "_sums" ["4"] vectorised : memref<4xf32>
  // expected-error @below {{needs a tensor of f32 to add floats, and one of i32 otherwise}}
  tile.add %one, %sums[%zero] if %true as fixed : memref<4xf32>
}

// -----

tile.kernel "k" warps 1 blocks "1" {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1.0 : f32
  %true = arith.constant true
  %words = tile.tensor "_words" ["4"] vectorised : memref<4xi32>
  // expected-error @below {{needs a tensor of f32 to add floats, and one of i32 otherwise}}
  tile.add %one, %words[%zero] if %true : memref<4xi32>
}

// -----

sparse_attn.program @early version 1 dims(B, S, K) inputs(%list: i32[B, S, K]) {
  // expected-error @below {{needs a specialised program}}
  %ordered = order %list keys(S)
  return ordered = %ordered
}

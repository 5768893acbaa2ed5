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

%i = tile.id block
%t = tile.tensor "_sums" ["N", "64"] vectorised : memref<?x64xf32>
%list = builtin.unrealized_conversion_cast to tensor<64xi32>
%terms = builtin.unrealized_conversion_cast to tensor<64x8xf32>
// expected-error @below {{needs a list, and a matrix of f32 with a multiple of 16 columns}}
tile.scatter %terms, %t[%i, %i] box [64, 8] gather %list : tensor<64xi32> : tensor<64x8xf32> -> memref<?x64xf32>

// -----

%i = tile.id block
%t = tile.tensor "_sums" ["N", "64"] contiguous : memref<?x64xf32>
%list = builtin.unrealized_conversion_cast to tensor<64xi32>
%terms = builtin.unrealized_conversion_cast to tensor<64x64xf32>
// expected-error @below {{needs a vectorised tensor}}
tile.scatter %terms, %t[%i, %i] box [64, 64] gather %list : tensor<64xi32> : tensor<64x64xf32> -> memref<?x64xf32>

// -----

%a = builtin.unrealized_conversion_cast to tensor<4x64xbf16>
// expected-error @below {{needs equal parts with a multiple of 8 rows}}
%r = tile.stack %a, %a : tensor<4x64xbf16>, tensor<4x64xbf16> -> tensor<8x64xbf16>

// -----

%a = builtin.unrealized_conversion_cast to tensor<16x64xbf16>
%b = builtin.unrealized_conversion_cast to tensor<16x32xbf16>
// expected-error @below {{each part must be 16 x 64 of 'bf16'}}
%r = tile.stack %a, %b : tensor<16x64xbf16>, tensor<16x32xbf16> -> tensor<32x64xbf16>

// -----

%a = builtin.unrealized_conversion_cast to tensor<64x64xf32>
// expected-error @below {{can transpose only 16-bit floats on the left}}
%r = tile.mma %a, %a {transposed_a} : tensor<64x64xf32>, tensor<64x64xf32> -> tensor<64x64xf32>

// -----

sparse_attn.program @early version 1 dims(B, S, K) inputs(%list: i32[B, S, K]) {
  // expected-error @below {{needs a specialised program}}
  %ordered = order %list keys(S)
  return ordered = %ordered
}

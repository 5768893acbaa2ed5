// RUN: sparse-attn-opt %s --split-input-file --verify-diagnostics

tile.kernel "k" warps 1 blocks "1" {
  %zero = arith.constant 0 : i32
  %scores = tile.tensor "scores" ["N"] strided : memref<?xf32>
  // expected-error @below {{needs a tensor whose last axis is contiguous}}
  %quad:4 = tile.read_quad %scores[%zero] : memref<?xf32>
}

// -----

tile.kernel "k" warps 1 blocks "1" {
  %zero = arith.constant 0 : i32
  %scores = tile.tensor "scores" ["S", "N"] contiguous : memref<?x?xf32>
  // expected-error @below {{needs 2 indices, but has 1}}
  %skew = tile.skew %scores[%zero] : memref<?x?xf32>
}

// -----

tile.kernel "k" warps 1 blocks "1" {
  %zero = arith.constant 0 : i32
  %words = tile.alloc 1 : !tile.buffer<64, 1, i32>
  // expected-error @below {{moves 1 or 4 words, not 2}}
  %pair:2 = tile.get_words %words[%zero] : !tile.buffer<64, 1, i32> -> i32, i32
}

// -----

tile.kernel "k" warps 1 blocks "1" {
  %zero = arith.constant 0 : i32
  %true = arith.constant true
  %words = tile.alloc 1 : !tile.buffer<64, 2, i32>
  // expected-error @below {{the buffer must be 64 x 1 of 'i32'}}
  tile.put_words %zero to %words[%zero] if %true : !tile.buffer<64, 2, i32>
}

// -----

tile.kernel "k" warps 1 blocks "1" {
  %zero = arith.constant 0 : i32
  %true = arith.constant true
  %sums = tile.alloc 1 : !tile.buffer<64, 1, f32>
  // expected-error @below {{the buffer must be 64 x 1 of 'i32'}}
  %before = tile.add_word %zero to %sums[%zero] if %true : !tile.buffer<64, 1, f32>
}

// -----

tile.kernel "k" warps 1 blocks "1" {
  %zero = arith.constant 0 : i64
  // expected-error @below {{can only sum 'i64'}}
  %largest = tile.reduce_lanes max %zero : i64
}

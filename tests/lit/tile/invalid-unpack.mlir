// RUN: sparse-attn-opt %s --split-input-file --verify-diagnostics

tile.kernel "k" warps 1 blocks "1" {
  %records = tile.alloc 1 : !tile.buffer<16, 80, f8E4M3FN>
  %keys = tile.alloc 1 : !tile.buffer<16, 64, bf16>
  // expected-error @below {{needs a buffer of 16-bit floats that is 128, 256, 384 or 512 wide}}
  tile.unpack %records to %keys : !tile.buffer<16, 80, f8E4M3FN> -> !tile.buffer<16, 64, bf16>
}

// -----

tile.kernel "k" warps 2 blocks "1" {
  %records = tile.alloc 1 : !tile.buffer<16, 144, f8E4M3FN>
  %keys = tile.alloc 1 : !tile.buffer<16, 128, bf16>
  // expected-error @below {{needs 16 rows for each warp}}
  tile.unpack %records to %keys : !tile.buffer<16, 144, f8E4M3FN> -> !tile.buffer<16, 128, bf16>
}

// -----

tile.kernel "k" warps 1 blocks "1" {
  %records = tile.alloc 1 : !tile.buffer<16, 128, f8E4M3FN>
  %keys = tile.alloc 1 : !tile.buffer<16, 128, bf16>
  // expected-error @below {{the records must be 16 x 144}}
  tile.unpack %records to %keys : !tile.buffer<16, 128, f8E4M3FN> -> !tile.buffer<16, 128, bf16>
}

// RUN: sparse-attn-opt %s --tile-assign-layouts --tile-allocate --tile-distribute --canonicalize \
// RUN:   | FileCheck %s --implicit-check-not=tile.role --implicit-check-not='tensor<'

module attributes {tile.arch = "sm_90a"} {
  // CHECK-COUNT-2: tile.call "mbar_init"
  tile.kernel "k" warps 12 blocks "1" {
    %buffer = tile.alloc 1 : !tile.buffer<128, 64, bf16>
    %ring = tile.channel 1
    %x = tile.tensor "x" ["N", "64"] vectorised : memref<?x64xbf16>
    %y = tile.tensor "y" ["N", "64"] vectorised : memref<?x64xbf16>
    %zero = arith.constant 0 : i32
    // CHECK: tile.call "grow_registers" ["232"]
    // CHECK: tile.call "mbar_wait"
    // A thread's 32 elements pair up.
    // CHECK: tile.registers : !tile.registers<16, i32>
    // CHECK: tile.call "ldmatrix"
    // CHECK: tile.call "mbar_arrive_warp"
    // CHECK: tile.call "st_global_16"
    tile.role "Readers" warps 8 registers 232 {
      %slot = tile.wait %ring
      %tile = tile.get %buffer : !tile.buffer<128, 64, bf16> -> tensor<128x64xbf16>
      tile.release %ring[%slot]
      tile.store %tile, %y[%zero, %zero] box [128, 64] : tensor<128x64xbf16> -> memref<?x64xbf16>
    }
    // CHECK: tile.call "shrink_registers" ["40"]
    // CHECK: tile.call "elect_one"
    // CHECK: tile.call "mbar_expect" [](%{{.*}}, %c16384_i32)
    // CHECK: tile.call "tma_load" ["evict_first"]
    tile.role "Loader" warps 1 registers 40 solo {
      %slot = tile.acquire %ring
      tile.copy %x[%zero, %zero] box [128, 64] to %buffer filling %ring[%slot] evict first
          : memref<?x64xbf16> -> !tile.buffer<128, 64, bf16>
      tile.commit %ring[%slot]
    }
  }
}

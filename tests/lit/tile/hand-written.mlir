// A matrix product takes the same passes as attention does.
// RUN: sparse-attn-opt %s --tile-schedule --tile-assign-layouts --tile-allocate --tile-pipeline \
// RUN:   | FileCheck %s --implicit-check-not=tile.kernel

// CHECK: emitc.func @sparse_attn_0({{.*}}KERNEL(128, 1)
// CHECK: call_opaque "cp_async<evict_normal>"
// CHECK: call_opaque "cp_async_wait_all"
// CHECK: call_opaque "mma_sync<bf16>"
// CHECK: call_opaque "st_global_16"
module attributes {tile.arch = "sm_80"} {
  tile.kernel "matrix product" warps 4 blocks "ceildiv(M, 64)" {
    %a = tile.tensor "a" ["M", "96"] vectorised : memref<?x96xbf16>
    %b = tile.tensor "b" ["96", "32"] vectorised : memref<96x32xbf16>
    %c = tile.tensor "c" ["M", "32"] vectorised : memref<?x32xbf16>
    %zero = arith.constant 0 : i32
    %rows = arith.constant 64 : i32
    %items = tile.scalar "ceildiv(M, 64)" : i32
    %right = tile.load %b[%zero, %zero] box [96, 32] : memref<96x32xbf16> -> tensor<96x32xbf16>
    tile.work %items {
    ^bb0(%item: i32):
      %row = arith.muli %item, %rows : i32
      %left = tile.load %a[%row, %zero] box [64, 96] : memref<?x96xbf16> -> tensor<64x96xbf16>
      %sums = tile.mma %left, %right : tensor<64x96xbf16>, tensor<96x32xbf16> -> tensor<64x32xf32>
      %result = tile.narrow %sums : tensor<64x32xf32> -> tensor<64x32xbf16>
      tile.store %result, %c[%row, %zero] box [64, 32] : tensor<64x32xbf16> -> memref<?x32xbf16>
    }
  }
}

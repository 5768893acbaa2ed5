// RUN: sparse-attn-opt %s --sparse-attn-specialize | FileCheck %s --check-prefix=DEFAULT
// RUN: sparse-attn-opt %s --sparse-attn-specialize="arch=sm_80 dtype=f32 \
// RUN:   symbols=H=6,D=4,scale=-1,w=3 alignment=q=strided,lse=vectorised" | FileCheck %s

// Lengths, the window and the scale are not compiled in.
// DEFAULT: specialized<arch = "sm_90a", dtype = "bf16", symbols = {D = 12 : i64, G = 4 : i64, H = 4 : i64, used = 8 : i64}
// Twelve bf16 are no multiple of 16 bytes.
// DEFAULT-SAME: alignment = {k = "contiguous", lse = "contiguous", out = "vectorised", q = "contiguous"}
// DEFAULT: value_dim(8) {positive_scale}

// CHECK:      specialized<arch = "sm_80", dtype = "f32", symbols = {D = 4 : i64, G = 6 : i64, H = 6 : i64, used = 4 : i64}
// CHECK-SAME: buckets = {"less(1e-30, scale)" = 0 : i64}
// CHECK-SAME: alignment = {k = "vectorised", lse = "contiguous", out = "vectorised", q = "strided"}
// CHECK-NEXT: window(w * 6)
// CHECK:      arith.constant 12 : i32
// CHECK-NEXT: value(S + 6) : i32
// CHECK:      scale(scale) value_dim(4){{$}}
sparse_attn.program @p version 1
    dims(S, H = 4, G = H, D = 12)
    params(w: int, used: int = min(D, 8), scale: real = 1)
    inputs(%q: float[1, S, H, D], %k: float[1, S, G, D]) {
  %recent = window(w * H)
  %some = mask(%batch, %head, %t, %s) {
    %a = value(2 * H) : i32
    %b = value(S + H) : i32
    %less = arith.cmpi slt, %a, %b : i32
    yield %less : i1
  }
  %keys = intersect %recent, %some
  %out, %lse = attend %q, %k, %k over(%keys) scale(scale) value_dim(used)
  return out = %out, lse = %lse
}

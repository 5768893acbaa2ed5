// RUN: sparse-attn-opt %s | FileCheck %s
// RUN: sparse-attn-opt %s --mlir-print-op-generic | sparse-attn-opt | FileCheck %s

// CHECK:      sparse_attn.program @everything version 1 "A summary."
// CHECK-NEXT: dims(B = 1, S, N = S + 1, H, G, D = 64, K)
// CHECK-NEXT: params(w: int = floordiv(N - 1, 2) * -3, tiny: real = 1e-05 * S + 2.5, size: int)
// CHECK-NEXT: inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %kv: float[B, N, D + 8],
sparse_attn.program @everything version 1 "A summary."
    dims(B = 1, S, N = S+1, H, G, D = 8 * 8, K)
    params(w: int = floordiv(N-1, // a comment
                             2)*-3, tiny: real = 1e-5 * S + 2.5e+0, size: int)
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %kv: float[B, N, D + 8],
           %ids: i32[B, N], %lengths: i32[B], %list: i32[B, S, G, K], %counts: i32[B, S, G],
           %table: bool[B, ceildiv(S, size), ceildiv(N, 16)], %sinks: f32[H]) {
  // CHECK-NEXT: = causal
  // CHECK-NEXT: = window(w + 1)
  // CHECK-NEXT: = documents %ids
  // CHECK-NEXT: = prefix(4)
  // CHECK-NEXT: = prefix %lengths
  // CHECK-NEXT: = blocks %table size(size, 16)
  // CHECK-NEXT: = indices %list counts(%counts)
  %past = sparse_attn.causal
  %recent = window(w + 1)
  %own = documents %ids
  %start = prefix(4)
  %prompt = prefix %lengths
  %marked = blocks %table size(size, 16)
  %chosen = indices %list counts(%counts)
  // CHECK-NEXT: = mask(%batch, %head, %t, %s) {
  // CHECK-NEXT: %[[NEAR:.*]] = read %table[%batch, %t, %s] : i1
  // CHECK-NEXT: = read %ids[%batch, %s] if %[[NEAR]] else %t : i32
  %any = mask(%b, %h, %i, %j) {
    %near = read %table[%b, %i, %j] : i1
    %id = read %ids[%b, %j] if %near else %i : i32
    yield %near : i1
  }
  %some = union %past, %recent, %own, %start, %prompt
  %keys = intersect %some, %marked, %chosen, %any
  // CHECK:      = attend %q, %k, %k over(%{{.*}}) sinks(%sinks) scale(tiny) score(%score, %batch, %head, %t, %s) {
  // CHECK-NEXT: = value(1 / tiny) : f32
  %a, %a_lse = attend %q, %k, %k scale(tiny) sinks(%sinks) over(%keys) score(%x, %b, %h, %t, %s) {
    %y = value(1 / tiny) : f32
    yield %y : f32
  }
  // CHECK: = attend %{{.*}}, %k, %k value_dim(D){{$}}
  %b, %b_lse = attend %a, %k, %k value_dim(D)
  // CHECK-NEXT: = merge (%{{.*}}, %{{.*}}), (%{{.*}}, %{{.*}})
  %out, %lse = merge (%a, %a_lse), (%b, %b_lse)
  // CHECK-NEXT: return mixed = %{{.*}}, first_lse = %
  return mixed = %out, first_lse = %a_lse
}

// RUN: sparse-attn-opt %s --split-input-file --sparse-attn-differentiate | sparse-attn-opt --split-input-file | FileCheck %s

// Both sources use the whole softmax, and the rotated output gives the delta.
// CHECK-LABEL: program @sources version
// CHECK: return out = %{{[0-9]+}}, saved_lse_2 = %{{.*}}#1
// CHECK-LABEL: program @sources_backward
// CHECK: %saved_lse_2: f32[B, S, 4], %out: float[B, S, 4, 8], %d_out: float[B, S, 4, 8])
// CHECK: %[[POOLS:.*]] = pool mean %kv stride(4)
// CHECK: %[[D:.*]] = rope interleaved %d_out cos(%cos) sin(%sin) inverse tokens(N)
// CHECK-NEXT: %[[DELTA:.*]] = delta %out upstream(%d_out)
// CHECK-NEXT: attend_grad %q, %kv, %kv over(%{{.*}}) lse(%saved_lse_2) upstream(%[[D]]) delta(%[[DELTA]])
// CHECK-NEXT: attend_grad %q, %[[POOLS]], %[[POOLS]] lse(%saved_lse_2) upstream(%[[D]]) delta(%[[DELTA]])
// CHECK-NEXT: sinks_grad %sinks lse(%saved_lse_2) delta(%[[DELTA]])
// CHECK-NEXT: pool_grad mean %kv stride(4)
// CHECK: return d_q = %{{.*}}, d_kv = %{{.*}}, d_sinks = %{{[0-9]+$}}
sparse_attn.program @sources version 1 dims(B, S, N)
    inputs(%q: float[B, S, 4, 8], %kv: float[B, N, 8], %sinks: f32[4], %cos: f32[N, 2], %sin: f32[N, 2]) {
  %pools = pool mean %kv stride(4)
  %near = window(8)
  %mixed, %lse = attend %q, %kv, %kv over(%near) also(%pools, %pools) sinks(%sinks)
  %out = rope interleaved %mixed cos(%cos) sin(%sin)
  return out = %out
}

// -----

// The selection is recalled. The indexer goes, with its dimension and what names that. A saved
// tensor takes a name that is free.
// CHECK-LABEL: program @selected version
// CHECK: return out = %{{.*}}, saved_list_1 = %{{.*}}, saved_list_1_1 = %indices
// CHECK-LABEL: program @selected_backward
// CHECK-NEXT: dims(S, N)
// CHECK-NEXT: params(k: int = 3, unit: real = 0)
// CHECK-NEXT: inputs(%q: float[1, S, 2, 8], %kv: float[1, N, 8], %saved_list_1_1: i32[1, S, k], %out: {{.*}}, %d_out: {{.*}})
// CHECK-NEXT: requires(k > 0, "k")
// CHECK-NEXT: %[[LISTED:.*]] = recall %saved_list_1_1 stride(1) tokens(N)
// CHECK-NEXT: top_k %[[LISTED]] k(k)
sparse_attn.program @selected version 1 dims(S, N, Di) params(k: int = 3, unit: real = 1.0 / Di)
    inputs(%q: float[1, S, 2, 8], %kv: float[1, N, 8], %iq: float[1, S, 1, Di], %ik: float[1, N, Di])
    requires(k > 0, "k") requires(Di > 1, "Di") {
  %scores = score %iq, %ik scale(unit)
  %keys = top_p %scores p(0.5) k(k)
  %out, %lse = attend %q, %kv, %kv over(%keys)
  return out = %out, saved_list_1 = %lse
}

// -----

// A table that only decides has no gradient.
// CHECK-LABEL: program @biased_backward
// CHECK: attend_grad {{.*}} tables(%bias) score(
// CHECK: pullback(%score, %dy, %batch, %head, %t, %s) {
// CHECK: %[[TAKEN:.*]] = arith.cmpf ogt
// CHECK: %[[TERM:.*]] = arith.mulf %dy, %score
// CHECK: accumulate %[[TERM]] into 0[%s] if %[[TAKEN]]
// CHECK: return d_x = %{{.*}}, d_bias = %{{[0-9]+#3$}}
sparse_attn.program @biased version 1 inputs(%x: float[1, 4, 1, 8], %bias: f32[4], %limit: f32[1]) {
  %out, %lse = attend %x, %x, %x score(%score, %batch, %head, %t, %s) {
    %least = read %limit[%head] : f32
    %factor = read %bias[%s] : f32
    %scaled = arith.mulf %score, %factor : f32
    %large = arith.cmpf ogt, %score, %least : f32
    %y = arith.select %large, %scaled, %score : f32
    yield %y : f32
  }
  return out = %out
}

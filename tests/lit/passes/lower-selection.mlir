// RUN: sparse-attn-opt %s --sparse-attn-specialize --sparse-attn-lower-selection | FileCheck %s
// RUN: not sparse-attn-opt %s --sparse-attn-lower-selection 2>&1 | FileCheck %s --check-prefix=EARLY
// RUN: not sparse-attn-opt %s --sparse-attn-specialize --sparse-attn-plan-iteration 2>&1 \
// RUN:   | FileCheck %s --check-prefix=SKIPPED

// EARLY:   lowering needs a specialised program
// SKIPPED: must be lowered before planning

// CHECK-LABEL: @plain
// CHECK:       %[[SELECT:.*]]:3 = select %scores p(0.5) k(k) bounds(
// CHECK-NOT:   leftover
// CHECK-NOT:   forced
// CHECK:       %[[AGAIN:.*]], %{{.*}} = token_list %[[SELECT]]#0, %[[SELECT]]#1 stride(1) tail(none)
// CHECK:       return indices = %[[SELECT]]#0, counts = %[[SELECT]]#1, again = %[[AGAIN]]
sparse_attn.program @plain version 1 dims(S, N) params(k: int) inputs(%scores: f32[S, N]) {
  %chosen = top_p %scores p(0.5) k(k)
  %indices, %counts = list %chosen
  %again, %unused = list %chosen
  return indices = %indices, counts = %counts, again = %again
}

// Bounds count pools, and a pattern judges a pool by its last token.
// CHECK-LABEL: @pooled
// CHECK:       select
// CHECK:       %[[END:.*]] = arith.shrsi %{{.*}}, %c2_i32
// CHECK-NEXT:  yield %{{.*}}, %[[END]]
// CHECK-NEXT:  } forced(%batch, %group, %t, %entry) {
// CHECK:       %[[FIRST:.*]] = arith.muli %entry, %c4_i32
// CHECK-NEXT:  arith.addi %[[FIRST]], %c3_i32
// CHECK:       chosen %{{.*}} run(4) among(
// CHECK:       token_list %{{.*}} stride(4) tail(own) tokens(N)
sparse_attn.program @pooled version 1 dims(S, N) inputs(%q: float[1, S, 4, 16], %k: float[1, N, 16]) {
  %means = pool mean %k stride(4)
  %scores = score %q, %means
  %earlier = causal lag(1)
  %first = prefix(4)
  %best = top_k %scores k(8) among(%earlier) forced(%first)
  %chosen = expand %best
  %own = tail(4) own
  %keys = union %own, %chosen
  %out, %lse = attend %q, %k, %k over(%keys)
  %indices, %counts = list %keys
  return out = %out, indices = %indices
}

// CHECK-LABEL: @two_sources
// CHECK:       %[[MEANS:.*]] = pool
// CHECK:       %[[A:.*]]:2 = attend %q, %k, %k over(%{{.*}}) sinks(%sinks) scale(2)
// CHECK-NEXT:  %[[B:.*]]:2 = attend %q, %[[MEANS]], %[[MEANS]] scale(2)
// CHECK-NEXT:  merge (%[[A]]#0, %[[A]]#1), (%[[B]]#0, %[[B]]#1)
sparse_attn.program @two_sources version 1 dims(N)
    inputs(%q: float[1, N, 4, 16], %k: float[1, N, 16], %sinks: f32[4]) {
  %means = pool mean %k stride(4)
  %recent = window(8)
  %out, %lse = attend %q, %k, %k over(%recent) also(%means, %means) sinks(%sinks) scale(2)
  return out = %out
}

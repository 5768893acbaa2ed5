// RUN: sparse-attn-opt %s --split-input-file --verify-diagnostics \
// RUN:   --sparse-attn-add-views=views=decode | FileCheck %s
// RUN: not sparse-attn-opt %s --split-input-file --sparse-attn-add-views=views=decode,keys=ragged \
// RUN:   2>&1 | FileCheck %s --check-prefix=LAYOUT

// LAYOUT: views: decode needs keys=paged

// A chain has one cache, at its end. Each stride has a table, and so has what only a chain reads.
// CHECK-LABEL: @chains
// CHECK: %k: float[recent_pages, page, G, D], %v: float[pages, page, G, D]
// CHECK: %[[NORMED:.*]] = view %k_cache along(N) pages(%pool_table)
// CHECK: %[[POOLED:.*]] = view %k_cache2 along(N) stride(4) pages(%pool2_table)
// CHECK: %[[ROWS:.*]] = rms_norm
// CHECK-NEXT: %[[KEYS:.*]] = append %[[ROWS]] to %[[NORMED]] new(S)
// CHECK-NEXT: pool mean %[[KEYS]]
// CHECK-NEXT: %[[LAST:.*]] = rms_norm
// CHECK-NEXT: %[[POOLS:.*]] = append %[[LAST]] to %[[POOLED]] new(S)
// CHECK-NEXT: %[[QUERY:.*]] = rms_norm %q
// CHECK-NEXT: score %[[QUERY]], %[[POOLS]]
sparse_attn.program @chains version 1 dims(B, S, N, H, G, D)
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %v: float[B, N, G, D]) {
  %keys = rms_norm %k eps(1.0e-6)
  %means = pool mean %keys stride(4)
  %pools = rms_norm %means eps(1.0e-6)
  %query = rms_norm %q eps(1.0e-6)
  %scores = score %query, %pools
  %best = top_k %scores k(8)
  %chosen = expand %best
  %out, %lse = attend %query, %keys, %v over(%chosen)
  return out = %out
}

// -----

// expected-error @below {{decode computes only the newest rows of 'means', so it cannot be returned}}
sparse_attn.program @returned version 1 dims(B, S, N, H, D)
    inputs(%q: float[B, S, H, D], %kv: float[B, N, D]) {
  %means = pool mean %kv stride(4)
  %out, %lse = attend %q, %means, %means
  return out = %out, means = %means
}

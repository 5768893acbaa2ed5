// RUN: sparse-attn-opt %s | FileCheck %s
// RUN: sparse-attn-opt %s --mlir-print-op-generic | sparse-attn-opt | FileCheck %s

// The forms that no built-in program has.

// CHECK:      requires(N < 100, "a")
// CHECK-NEXT: requires(S <= N, "b")
// CHECK-NEXT: requires(p > 0.5, "c \22quoted\22")
sparse_attn.program @forms version 1 dims(S, N) params(p: real, n: int)
    inputs(%q: float[1, S, 4, 16], %k: float[1, N, 2, 16], %table: f32[200, 4], %logits: f32[1, S, 4])
    requires(N<100, "a") requires(S <= N, "b") requires(p > 0.5, "c \"quoted\"") {
  // CHECK: rms_norm %q eps(0.001)
  %normed = rms_norm %q eps(1.0e-3)
  // CHECK: rope half_split %{{.*}} cos(%table) sin(%table) channel(8) offset(n) inverse
  %rotated = rope half_split %normed cos(%table) sin(%table) inverse offset(n) channel(8)
  // CHECK: pool max %k stride(2) window(3)
  %pooled = pool max %k stride(2) window(3)
  // CHECK: score %{{.*}} weights(%logits) groups(4) scale(p)
  %scores = score %rotated, %pooled scale(p) groups(4) weights(%logits)
  // CHECK: causal lag(n)
  %earlier = causal lag(n)
  // CHECK: top_p %{{.*}} p(p) k(n) among(%{{.*}}) forced(%{{.*}})
  %chosen = top_p %scores p(p) k(n) forced(%earlier) among(%earlier)
  // CHECK: attend %{{.*}} over(%{{.*}}) also(%k, %k)
  %mixed, %lse = attend %rotated, %pooled, %pooled also(%k, %k) over(%chosen)
  // CHECK: gate (%{{.*}}, %logits), (%q, %q)
  %out = gate (%mixed, %logits), (%q, %q)
  return out = %out
}

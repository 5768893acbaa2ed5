// RUN: sparse-attn-opt %s --sparse-attn-specialize --sparse-attn-plan-iteration | FileCheck %s
// RUN: not sparse-attn-opt %s --sparse-attn-plan-iteration 2>&1 | FileCheck %s --check-prefix=EARLY

// EARLY: error: planning needs a specialised program

// CHECK-LABEL: @dense
// CHECK:       ranged bounds
// CHECK-DAG:   %[[ZERO:.*]] = arith.constant 0 : i32
// CHECK-DAG:   %[[N:.*]] = value(N) : i32
// CHECK:       yield %[[ZERO]], %[[N]]
// CHECK-NOT:   leftover
sparse_attn.program @dense version 1 dims(N) inputs(%q: float[1, N, 4, 16]) {
  %out, %lse = attend %q, %q, %q
  return out = %out
}

// Exact ranges leave no predicate, and the host cuts their sizes so that i32 cannot overflow.
// CHECK-LABEL: @exact
// CHECK-DAG:   value(min(w, N) - 1)
// CHECK-DAG:   value(max(min(p, N), 0))
// CHECK-NOT:   leftover
sparse_attn.program @exact version 1 dims(N) params(w: int, p: int) inputs(%q: float[1, N, 4, 16]) {
  %past = causal
  %start = prefix(p)
  %recent = window(w)
  %either = union %past, %start
  %keys = intersect %either, %recent
  %out, %lse = attend %q, %q, %q over(%keys)
  return out = %out
}

// CHECK-LABEL: @documents
// CHECK:       leftover(%batch, %head, %t, %s) {
// CHECK-NEXT:  read %ids[%batch, %t]
// CHECK-NEXT:  read %ids[%batch, %s]
// CHECK-NEXT:  arith.cmpi eq
// CHECK-NEXT:  yield
sparse_attn.program @documents version 1 dims(N) inputs(%q: float[1, N, 4, 16], %ids: i32[1, N]) {
  %past = causal
  %own = documents %ids
  %keys = intersect %past, %own
  %out, %lse = attend %q, %q, %q over(%keys)
  return out = %out
}

// CHECK-LABEL:   @shared
// CHECK-NOT:     = causal
// CHECK-COUNT-2: = ranged
sparse_attn.program @shared version 1 dims(N) inputs(%q: float[1, N, 4, 16]) {
  %past = causal
  %first, %first_lse = attend %q, %q, %q over(%past)
  %out, %lse = attend %first, %q, %q over(%past)
  return out = %out
}

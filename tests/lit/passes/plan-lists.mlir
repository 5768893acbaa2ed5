// RUN: sparse-attn-opt %s --sparse-attn-specialize --sparse-attn-plan-iteration --verify-diagnostics \
// RUN:   | FileCheck %s

// CHECK-LABEL: @bare
// CHECK:       listed heads(4)
// CHECK:       key(%batch, %head, %t, %slot) {
// CHECK-NEXT:  %[[EMPTY:.*]] = arith.constant -1
// CHECK-NEXT:  value(N - S)
// CHECK-NEXT:  %[[QUERY:.*]] = arith.subi %t
// CHECK-NEXT:  %[[KEY:.*]] = read %list[%batch, %[[QUERY]], %slot] else %[[EMPTY]]
// CHECK-NEXT:  yield %[[KEY]]
// CHECK-NOT:   leftover
sparse_attn.program @bare version 1 dims(S, N, K)
    inputs(%q: float[1, S, 4, 16], %k: float[1, N, 16], %list: i32[1, S, K]) {
  %keys = indices %list
  %out, %lse = attend %q, %k, %k over(%keys)
  return out = %out
}

// CHECK-LABEL: @counted
// CHECK:       listed heads(2)
// CHECK:       key(
// CHECK:       %[[COUNT:.*]] = read %counts
// CHECK-NEXT:  %[[INSIDE:.*]] = arith.cmpi slt, %slot, %[[COUNT]]
// CHECK-NEXT:  %[[KEY:.*]] = read %list[{{.*}}] if %[[INSIDE]] else
// CHECK-NEXT:  yield %[[KEY]]
sparse_attn.program @counted version 1 dims(N, K)
    inputs(%q: float[1, N, 4, 16], %list: i32[1, N, 2, K], %counts: i32[1, N, 2]) {
  %keys = indices %list counts(%counts)
  %out, %lse = attend %q, %q, %q over(%keys)
  return out = %out
}

// One list beside ranges needs neither a scan nor a leftover, and gets no remark.
// CHECK-LABEL: @beside_ranges
// CHECK-NOT:   {{contains|leftover}}
sparse_attn.program @beside_ranges version 1 dims(N, K)
    inputs(%q: float[1, N, 4, 16], %list: i32[1, N, K]) {
  %chosen = indices %list
  %recent = window(16)
  %start = prefix(4)
  %keys = union %chosen, %recent, %start
  %out, %lse = attend %q, %q, %q over(%keys)
  return out = %out
}

// Only what differs among the heads of a list is left over.
// CHECK-LABEL: @per_head
// CHECK:       leftover(%batch, %head, %t, %slot, %s) {
// CHECK-NEXT:  arith.cmpi ne, %head, %s
// CHECK-NEXT:  yield
sparse_attn.program @per_head version 1 dims(N, K)
    inputs(%q: float[1, N, 4, 16], %list: i32[1, N, K]) {
  %chosen = indices %list
  %past = causal
  %other = mask(%batch, %head, %t, %s) {
    %differs = arith.cmpi ne, %head, %s : i32
    yield %differs : i1
  }
  %keys = intersect %chosen, %past, %other
  %out, %lse = attend %q, %q, %q over(%keys)
  return out = %out
}

// CHECK-LABEL: @long_scan
sparse_attn.program @long_scan version 1 dims(N, K)
    inputs(%q: float[1, N, 4, 16], %list: i32[1, N, K], %ids: i32[1, N]) {
  %chosen = indices %list
  %own = documents %ids
  %keys = union %chosen, %own
  // expected-remark @below {{every query tests a long run of keys one by one}}
  %out, %lse = attend %q, %q, %q over(%keys)
  return out = %out
}

// RUN: sparse-attn-opt %s --canonicalize --cse | FileCheck %s

// CHECK-LABEL: @ranges
// CHECK:       %[[NARROW:.*]] = window(min(w, 8))
// CHECK:       attend %q, %q, %q over(%[[NARROW]])
// CHECK:       %[[START:.*]] = prefix(max(w, 4))
// CHECK:       = union %{{[0-9]+}}, %[[START]]{{$}}
// CHECK-NOT:   window
sparse_attn.program @ranges version 1 params(w: int) inputs(%q: float[1, 8, 4, 16]) {
  %past = causal
  %wide = window(w)
  %eight = window(8)
  %inner = intersect %past, %wide
  %narrow = intersect %inner, %eight
  %a, %a_lse = attend %q, %q, %q over(%narrow)
  %long = prefix(w)
  %four = prefix(4)
  %keys = union %wide, %long, %past, %four
  %b, %b_lse = attend %q, %q, %q over(%keys)
  return a = %a, b = %b
}

// The first use of each list keeps its place, since it decides how often a key counts.
// CHECK-LABEL: @lists
// CHECK-DAG:   %[[X:.*]] = indices %x
// CHECK-DAG:   %[[Y:.*]] = indices %y
// CHECK:       = union %[[Y]], %[[X]]{{$}}
sparse_attn.program @lists version 1
    inputs(%q: float[1, 8, 4, 16], %x: i32[1, 8, 4], %y: i32[1, 8, 4]) {
  %first = indices %x
  %second = indices %y
  %again = indices %y
  %inner = union %second, %first
  %keys = union %inner, %again, %first
  %out, %lse = attend %q, %q, %q over(%keys)
  return out = %out
}

// Equal attends stay apart, or one value would be returned twice. Unused ones go.
// CHECK-LABEL:   @attends
// CHECK-COUNT-2: attend %q
// CHECK-NEXT:    return
sparse_attn.program @attends version 1 inputs(%q: float[1, 8, 4, 16]) {
  %a, %a_lse = attend %q, %q, %q
  %b, %b_lse = attend %q, %q, %q
  %past = causal
  %c, %c_lse = attend %q, %q, %q over(%past)
  return a = %a, b = %b
}

// Constants stay in their region, and operations that are defined here but not in arith are not
// folded to poison or replaced by ops that a region may not hold.
// CHECK-LABEL: @scalars
// CHECK-NOT:   arith.constant
// CHECK:       score(
// CHECK-DAG:   arith.constant 7 : i32
// CHECK-DAG:   arith.divsi
// CHECK-DAG:   arith.remui
// CHECK-DAG:   arith.shli
// CHECK-DAG:   arith.fptosi
// CHECK-DAG:   arith.muli
sparse_attn.program @scalars version 1 inputs(%q: float[1, 8, 4, 16]) {
  %out, %lse = attend %q, %q, %q score(%x, %b, %h, %t, %s) {
    %zero = arith.constant 0 : i32
    %seven = value(3 + 4) : i32
    %many = arith.constant 33 : i32
    %huge = arith.constant 1.0e20 : f32
    %quotient = arith.divsi %seven, %zero : i32
    %rest = arith.remui %t, %zero : i32
    %shifted = arith.shli %seven, %many : i32
    %whole = arith.fptosi %huge : f32 to i32

    %word = arith.constant 32 : i64
    %wide_t = arith.extsi %t : i32 to i64
    %wide_s = arith.extsi %s : i32 to i64
    %product = arith.muli %wide_t, %wide_s : i64
    %upper = arith.shrsi %product, %word : i64
    %high = arith.trunci %upper : i64 to i32

    %0 = arith.xori %quotient, %rest : i32
    %1 = arith.xori %shifted, %whole : i32
    %2 = arith.xori %0, %1 : i32
    %3 = arith.xori %2, %high : i32
    %4 = arith.extui %3 : i32 to i64
    %5 = arith.sitofp %4 : i64 to f32

    %late = arith.cmpi slt, %t, %s : i32
    %minus_one = arith.extsi %late : i1 to i32
    %6 = arith.sitofp %minus_one : i32 to f32
    %7 = arith.uitofp %late : i1 to f32
    %half = arith.constant 0.5 : f32
    %above = arith.cmpf ogt, %7, %half : f32
    %y = arith.select %above, %5, %6 : f32
    yield %y : f32
  }
  return out = %out
}

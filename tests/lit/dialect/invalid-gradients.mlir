// RUN: sparse-attn-opt %s --split-input-file --verify-diagnostics

sparse_attn.program @p version 1
    inputs(%x: float[1, 4, 2, 8], %l: f32[1, 4, 2], %list: i32[1, 4, 3], %w: float[1, 4, 2, 6]) {
  // expected-error @below {{result 2 must have no use, since key and value are one tensor}}
  %dq, %dk, %y = attend_grad %x, %x, %x lse(%l) upstream(%x) delta(%l)
  return y = %y
}

// -----

sparse_attn.program @p version 1
    inputs(%x: float[1, 4, 2, 8], %l: f32[1, 4, 2], %list: i32[1, 4, 3], %w: float[1, 4, 2, 6]) {
  // expected-error @below {{needs a pullback if and only if}}
  %y, %dk, %dv = attend_grad %x, %x, %x lse(%l) upstream(%x) delta(%l) score(%a, %b, %h, %t, %s) { yield %a : f32 }
  return y = %y
}

// -----

sparse_attn.program @p version 1
    inputs(%x: float[1, 4, 2, 8], %l: f32[1, 4, 2], %list: i32[1, 4, 3], %w: float[1, 4, 2, 6]) {
  // expected-error @below {{axis 3 of w (6) must equal that of the forward (8)}}
  %y, %dk, %dv = attend_grad %x, %x, %x lse(%l) upstream(%w) delta(%l)
  return y = %y
}

// -----

sparse_attn.program @p version 1
    inputs(%x: float[1, 4, 2, 8], %l: f32[1, 4, 2], %list: i32[1, 4, 3], %w: float[1, 4, 2, 6]) {
  %y, %dk, %dv = attend_grad %x, %x, %x lse(%l) upstream(%x) delta(%l) score(%a, %b, %h, %t, %s) { yield %a : f32 }
      pullback(%a, %dy, %b, %h, %t, %s) {
    // expected-error @below {{names table 0, but there are 0}}
    accumulate %dy into 0[%s]
    yield %dy : f32
  }
  return y = %y
}

// -----

sparse_attn.program @p version 1
    inputs(%x: float[1, 4, 2, 8], %l: f32[1, 4, 2], %list: i32[1, 4, 3], %w: float[1, 4, 2, 6]) {
  %dq, %dk, %dv, %y = attend_grad %x, %x, %x lse(%l) upstream(%x) delta(%l) tables(%l) score(%a, %b, %h, %t, %s) { yield %a : f32 }
      pullback(%a, %dy, %b, %h, %t, %s) {
    // expected-error @below {{needs 3 indices for l, but has 1}}
    accumulate %dy into 0[%s]
    yield %dy : f32
  }
  return y = %y
}

// -----

sparse_attn.program @p version 1
    inputs(%x: float[1, 4, 2, 8], %l: f32[1, 4, 2], %list: i32[1, 4, 3], %w: float[1, 4, 2, 6]) {
  %y, %lse = attend %x, %x, %x score(%a, %b, %h, %t, %s) {
    // expected-error @below {{must stand in a pullback}}
    accumulate %a into 0[%s]
    yield %a : f32
  }
  return y = %y
}

// -----

sparse_attn.program @p version 1
    inputs(%x: float[1, 4, 2, 8], %l: f32[1, 4, 2], %list: i32[1, 4, 3], %w: float[1, 4, 2, 6]) {
  // expected-error @below {{result 1 must have no use, since there is no gate}}
  %dx, %y, %db = pool_grad mean %x stride(1) upstream(%x)
  return y = %y
}

// -----

sparse_attn.program @p version 1
    inputs(%x: float[1, 4, 2, 8], %l: f32[1, 4, 2], %list: i32[1, 4, 3], %w: float[1, 4, 2, 6]) {
  // expected-error @below {{axis 1 of x (4) must equal that of the forward (2)}}
  %y, %dg, %db = pool_grad mean %x stride(2) upstream(%x)
  return y = %y
}

// -----

sparse_attn.program @p version 1
    inputs(%x: float[1, 4, 2, 8], %l: f32[1, 4, 2], %list: i32[1, 4, 3], %w: float[1, 4, 2, 6]) {
  // expected-error @below {{result 1 must have no use, since there is no weight}}
  %dx, %y = rms_norm_grad %x eps(0) upstream(%x)
  return y = %y
}

// -----

sparse_attn.program @p version 1
    inputs(%x: float[1, 4, 2, 8], %l: f32[1, 4, 2], %list: i32[1, 4, 3], %w: float[1, 4, 2, 6]) {
  // expected-error @below {{a term must be float[_, _, _, _], but l is f32[1, 4, 2]}}
  %y = sum %x, %l
  return y = %y
}

// -----

sparse_attn.program @p version 1
    inputs(%x: float[1, 4, 2, 8], %l: f32[1, 4, 2], %list: i32[1, 4, 3], %w: float[1, 4, 2, 6]) {
  // expected-error @below {{the tensor must be float or f32, but is i32}}
  %y = zeros like %list
  return y = %y
}

// -----

sparse_attn.program @p version 1
    inputs(%x: float[1, 4, 2, 8], %l: f32[1, 4, 2], %list: i32[1, 4, 3], %w: float[1, 4, 2, 6]) {
  // expected-error @below {{may only be read by a top_k with nothing forced}}
  %y = recall %list stride(1) tokens(9)
  return y = %y
}

// -----

sparse_attn.program @p version 1
    inputs(%x: float[1, 4, 2, 8], %l: f32[1, 4, 2], %list: i32[1, 4, 3], %w: float[1, 4, 2, 6]) {
  %listed = recall %list stride(1) tokens(9)
  // expected-error @below {{k (2) must equal the width of the recalled list (3)}}
  %keys = top_k %listed k(2)
  %y, %counts = list %keys
  return y = %y
}

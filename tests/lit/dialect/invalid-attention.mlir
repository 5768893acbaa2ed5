// RUN: sparse-attn-opt %s --split-input-file --verify-diagnostics

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: float[8, 4, 16]) {
  // expected-error @below {{query must be float[B, S, H, D], but x is float[8, 4, 16]}}
  %o, %l = attend %x, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: f32[1, 8, 2, 16]) {
  // expected-error @below {{key must be float[B, N, G, D] or float[B, N, D], but x is f32[1, 8, 2, 16]}}
  %o, %l = attend %q, %x, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: float[1, 8, 16]) {
  // expected-error @below {{value must be float[B, N, G, Dv], but x is float[1, 8, 16]}}
  %o, %l = attend %q, %k, %x
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: i32[4]) {
  // expected-error @below {{sinks must be float[H] or f32[H], but x is i32[4]}}
  %o, %l = attend %q, %k, %k sinks(%x)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: f32[3]) {
  // expected-error @below {{the heads of x (3) must equal that of q (4)}}
  %o, %l = attend %q, %k, %k sinks(%x)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: float[2, 8, 2, 16]) {
  // expected-error @below {{the batch size of x (2) must equal that of q (1)}}
  %o, %l = attend %q, %x, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: float[1, 9, 2, 16]) {
  // expected-error @below {{the length of x (9) must equal that of k (8)}}
  %o, %l = attend %q, %k, %x
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: float[1, 8, 3, 16]) {
  // expected-error @below {{the heads of x (3) must divide the query heads (4)}}
  %o, %l = attend %q, %x, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: float[1, 8, 0, 16]) {
  // expected-error @below {{the heads of x (0) must divide the query heads (4)}}
  %o, %l = attend %q, %x, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: float[1, 8, 4, 16]) {
  // expected-error @below {{the heads of x (4) must equal that of k (2)}}
  %o, %l = attend %q, %k, %x
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: float[1, 8, 2, 32]) {
  // expected-error @below {{the head size of x (32) must equal that of q (16)}}
  %o, %l = attend %q, %x, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: float[1, 8, 2, 1025]) {
  // expected-error @below {{the head size of x (1025) must be from 1 to 1024}}
  %o, %l = attend %q, %k, %x
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: float[1, 1073741825, 4, 16]) {
  // expected-error @below {{the length of x (1073741825) must be from 0 to 1073741824}}
  %o, %l = attend %x, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  // expected-error @below {{value_dim (17) must be from 1 to 16}}
  %o, %l = attend %q, %k, %k value_dim(17)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  // expected-error @below {{the scale (1e+300) must be finite}}
  %o, %l = attend %q, %k, %k scale(1e300)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  // expected-error @below {{the scale uses 'scale', which is no dimension or parameter}}
  %o, %l = attend %q, %k, %k scale(scale)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  // expected-error @below {{needs two or more pairs}}
  %m, %ml = merge (%o, %l)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  // expected-error @below {{a part's output must be float[B, S, H, Dv], but it is f32[1, 8, 4]}}
  %m, %ml = merge (%l, %o), (%o, %l)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  // expected-error @below {{a part's log-sum-exp must be f32[B, S, H], but q is float[1, 8, 4, 16]}}
  %m, %ml = merge (%o, %l), (%o, %q)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %n, %nl = attend %q, %k, %k value_dim(8)
  %o, %l = attend %q, %k, %k
  // expected-error @below {{the head size of the part (8) must equal that of out (16)}}
  %m, %ml = merge (%o, %l), (%n, %nl)
  return out = %o
}

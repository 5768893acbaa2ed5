// RUN: sparse-attn-opt %s --split-input-file --verify-diagnostics

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  // expected-error @below {{the window (0) must be at least 1}}
  %p = window(0)
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  // expected-error @below {{the window (1.5) must be an integer}}
  %p = window(1.5)
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  // expected-error @below {{needs one length}}
  %p = "sparse_attn.prefix"() : () -> !sparse_attn.pattern
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  // expected-error @below {{the prefix (0.5) must be an integer}}
  %p = prefix(0.5)
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: f32[1]) {
  // expected-error @below {{lengths must be i32[B], but x is f32[1]}}
  %p = prefix %x
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: i32[2]) {
  %p = prefix %x
  // expected-error @below {{the batch size of x (2) must equal that of q (1)}}
  %o, %l = attend %q, %k, %k over(%p)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: i32[8]) {
  // expected-error @below {{ids must be i32[B, N], but x is i32[8]}}
  %p = documents %x
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: i32[1, 7]) {
  %p = documents %x
  // expected-error @below {{the length of x (7) must equal that of k (8)}}
  %o, %l = attend %q, %k, %k over(%p)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: i32[1, 2, 2]) {
  // expected-error @below {{table must be bool[B, H, nq, nk] or bool[B, nq, nk], but x is i32[1, 2, 2]}}
  %p = blocks %x size(4, 4)
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: bool[1, 2, 2]) {
  // expected-error @below {{the block size (0) must be from 1 to}}
  %p = blocks %x size(4, 0)
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: bool[1, 2, 2]) {
  %p = blocks %x size(3, 4)
  // expected-error @below {{the rows of x (2) must equal the blocks of queries (3)}}
  %o, %l = attend %q, %k, %k over(%p)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: bool[1, 2, 2]) {
  %p = blocks %x size(4, 9)
  // expected-error @below {{the columns of x (2) must equal the blocks of keys (1)}}
  %o, %l = attend %q, %k, %k over(%p)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: bool[1, 3, 2, 2]) {
  %p = blocks %x size(4, 4)
  // expected-error @below {{the heads of x (3) must divide the query heads (4)}}
  %o, %l = attend %q, %k, %k over(%p)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: i32[8, 4]) {
  // expected-error @below {{list must be i32[B, S, K] or i32[B, S, X, K], but x is i32[8, 4]}}
  %p = indices %x
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: i32[1, 8, 4]) {
  // expected-error @below {{counts must be i32[B, S], but x is i32[1, 8, 4]}}
  %p = indices %x counts(%x)
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: i32[1, 8, 4], %c: i32[1, 7]) {
  // expected-error @below {{axis 1 of c (7) must equal that of x (8)}}
  %p = indices %x counts(%c)
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: i32[1, 7, 4]) {
  %p = indices %x
  // expected-error @below {{the length of x (7) must equal that of q (8)}}
  %o, %l = attend %q, %k, %k over(%p)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: i32[1, 8, 3, 4]) {
  %p = indices %x
  // expected-error @below {{the heads of x (3) must divide the query heads (4)}}
  %o, %l = attend %q, %k, %k over(%p)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: i32[1, 8, 1073741824]) {
  %p = indices %x
  %u = union %p, %p
  // expected-error @below {{the slots of a union with lists (2147483680) must be from 0 to 2147483647}}
  %o, %l = attend %q, %k, %k over(%u)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  // expected-error @below {{needs at least one pattern}}
  %p = "sparse_attn.union"() : () -> !sparse_attn.pattern
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %a = causal
  %b = union %a, %a, %a, %a
  %c = intersect %b, %b, %b, %b
  // expected-error @below {{may consist of at most 64 ops, counting each use of a part, but consists of 85}}
  %p = union %c, %c, %c, %c
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %r = ranged bounds(%b, %t) {
    yield %b, %t : i32, i32
  }
  // expected-error @below {{cannot take a planned pattern}}
  %p = union %r
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  // expected-error @below {{region bounds(batch, t) must take}}
  %r = ranged bounds(%b, %h, %t) {
    yield %b, %t : i32, i32
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  // expected-error @below {{needs a specialised program}}
  %p = listed heads(1) count(%b, %h, %t) {
    yield %b : i32
  } key(%b, %h, %t, %slot) {
    yield %slot : i32
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// RUN: sparse-attn-opt %s --split-input-file --verify-diagnostics

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16]) {
  %a = pool mean %q stride(2)
  // expected-error @below {{query must not be pooled, but has the stride 2}}
  %y = score %a, %k
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16]) {
  // expected-error @below {{weights must be f32[B, S, H], but k is float[1, 8, 16]}}
  %y = score %q, %k weights(%k)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16], %s: f32[1, 8, 8]) {
  // expected-error @below {{the heads of s (8) must equal that of q (4)}}
  %y = score %q, %k weights(%s)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16]) {
  // expected-error @below {{the groups (3) must divide the heads of q (4)}}
  %y = score %q, %k groups(3)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16]) {
  // expected-error @below {{the heads of q (4) must divide the groups (2)}}
  %y = score %q, %q groups(2)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16], %x: float[1, 8, 256, 16]) {
  // expected-error @below {{the heads that one score sums (256) must be from 1 to 128}}
  %y = score %x, %k
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16]) {
  // expected-error @below {{fp8 (2) must be from 0 to 1}}
  %y = score %q, %k fp8(2)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16]) {
  // expected-error @below {{region activation(product, batch, head, t, entry) must take}}
  %y = score %q, %k activation(%x) { yield %x : f32 }
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16]) {
  // expected-error @below {{scores must be f32[S, N] or f32[B, S, N] or f32[B, S, X, N], but k is float[1, 8, 16]}}
  %y = top_k %k k(2)
  %o = rms_norm %q eps(0)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %s: f32[1, 8, 8]) {
  // expected-error @below {{k (-1) must be from 0 to 1073741824}}
  %y = top_k %s k(-1)
  %o = rms_norm %q eps(0)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %s: f32[1, 8, 8]) {
  // expected-error @below {{k (1.5) must be an integer, but is real}}
  %y = top_k %s k(1.5)
  %o = rms_norm %q eps(0)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %s: f32[1, 8, 8]) {
  %a = pool max %s stride(2)
  // expected-error @below {{the tokens of k + 1 pools (2147483650) must be from 0 to}}
  %y = top_k %a k(1073741824)
  %o = rms_norm %q eps(0)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %s: f32[1, 8, 8]) {
  // expected-error @below {{p (0) must be more than 0 and at most 1}}
  %y = top_p %s p(0) k(2)
  %o = rms_norm %q eps(0)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %s: f32[1, 8, 8]) {
  // expected-error @below {{p (1.5) must be more than 0 and at most 1}}
  %y = top_p %s p(1.5) k(2)
  %o = rms_norm %q eps(0)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %s: f32[1, 8, 8]) {
  %a = top_k %s k(4)
  // expected-error @below {{among and forced must hold no list or selection, but hold top_k}}
  %y = top_k %s k(2) forced(%a)
  %o = rms_norm %q eps(0)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %s: f32[1, 8, 8], %x: i32[1, 7]) {
  %a = documents %x
  // expected-error @below {{the length of x (7) must equal that of s (8)}}
  %y = top_k %s k(2) among(%a)
  %o = rms_norm %q eps(0)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16]) {
  // expected-error @below {{the lag (-1) must be from 0 to}}
  %y = causal lag(-1)
  %o = rms_norm %q eps(0)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16]) {
  // expected-error @below {{the tail's pool size (0) must be from 1 to}}
  %y = tail(0)
  %o = rms_norm %q eps(0)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16]) {
  %a = causal
  // expected-error @below {{must take the result of top_k or top_p, but takes causal}}
  %y = expand %a
  %o = rms_norm %q eps(0)
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16], %s: f32[1, 8, 8]) {
  %a = pool max %s stride(2)
  %b = top_k %a k(2)
  // expected-error @below {{without expand, the stride of the scores (2) must equal that of k (1)}}
  %y, %l = attend %q, %k, %k over(%b)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16], %s: f32[1, 8, 8]) {
  %a = pool max %s stride(2)
  %b = top_k %a k(2)
  %e = expand %b
  %p = pool mean %k stride(2)
  // expected-error @below {{under expand, the stride of the key (2) must equal that of tokens (1)}}
  %y, %l = attend %q, %p, %p over(%e)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16], %x: f32[1, 8, 9]) {
  %b = top_k %x k(2)
  // expected-error @below {{the tokens of x (9) must equal those of k (8)}}
  %y, %l = attend %q, %k, %k over(%b)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16], %x: f32[7, 8]) {
  %b = top_k %x k(2)
  // expected-error @below {{the length of x (7) must equal that of q (8)}}
  %y, %l = attend %q, %k, %k over(%b)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16], %x: f32[1, 8, 3, 8]) {
  %b = top_k %x k(2)
  // expected-error @below {{the heads of x (3) must divide the query heads (4)}}
  %y, %l = attend %q, %k, %k over(%b)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16], %x: float[1, 9, 16]) {
  // expected-error @below {{the tokens of the second source (9) must equal those of the first (8)}}
  %y, %l = attend %q, %k, %k also(%x, %x)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16], %x: float[1, 8, 8]) {
  // expected-error @below {{the head size of x (8) must equal that of k (16)}}
  %y, %l = attend %q, %k, %k also(%k, %x)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16]) {
  // expected-error @below {{second source needs a key and a value}}
  %y, %l = "sparse_attn.attend"(%q, %k, %k, %k) <{operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 1, 0, 0>}> ({}) : (!sparse_attn.tensor, !sparse_attn.tensor, !sparse_attn.tensor, !sparse_attn.tensor) -> (!sparse_attn.tensor, !sparse_attn.tensor)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%x: f32[1]) {
  %a = causal
  // expected-error @below {{must take a selection, an expanded selection, or the union of an expanded selection and a tail}}
  %y, %n = list %a
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%s: f32[1, 8, 8]) {
  %a = pool max %s stride(2)
  %b = top_k %a k(2)
  %e = expand %b
  %t = tail(4)
  %u = union %e, %t
  // expected-error @below {{the tail's pool size (4) must equal the selection's stride (2)}}
  %y, %n = list %u
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%s: f32[1, 8, 8]) {
  %a = pool max %s stride(2)
  %past = causal
  %b = top_k %a k(2) among(%past)
  %e = expand %b
  %t = tail(2) own
  %u = union %e, %t
  // expected-error @below {{needs the selection to end before the tail: choose it among 'causal lag(1)'}}
  %y, %n = list %u
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%s: f32[1, 8, 8]) {
  // expected-error @below {{needs a specialised program}}
  %y, %n, %m = select %s k(2) bounds(%batch, %t) { yield %t, %t : i32, i32 }
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%s: f32[1, 8, 8]) {
  // expected-error @below {{must take the results of one select, in order}}
  %y, %n = token_list %s, %s stride(2) tail(none) tokens(8)
  return out = %y
}

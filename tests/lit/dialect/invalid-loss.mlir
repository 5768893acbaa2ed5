// RUN: sparse-attn-opt %s --split-input-file --verify-diagnostics

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16], %p: f32[1, 8, 8]) {
  %s = score %q, %k
  // expected-error @below {{target must be the result of a score, but is an input}}
  %y = kl_divergence %p, %s
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16]) {
  %s = score %q, %k
  %pooled = pool max %s stride(2)
  // expected-error @below {{second operand must be the result of a score, but is that of pool}}
  %y = kl_divergence %s, %pooled
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16], %j: float[1, 9, 16]) {
  %p = score %q, %j
  %s = score %q, %k
  // expected-error @below {{the tokens of the target (9) must equal those of the scores (8)}}
  %y = kl_divergence %p, %s
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16], %r: float[1, 7, 4, 16]) {
  %p = score %r, %k
  %s = score %q, %k
  // expected-error @below {{the queries of the target (7) must equal those of the scores (8)}}
  %y = kl_divergence %p, %s
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16]) {
  %p = score %q, %k
  %s = score %q, %k groups(2)
  // expected-error @below {{the groups of the scores (2) must divide those of the target (1)}}
  %y = kl_divergence %p, %s
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16]) {
  %pooled = pool mean %k stride(2)
  %p = score %q, %pooled
  %s = score %q, %k
  // expected-error @below {{the stride of the target (2) must divide that of the scores (1)}}
  %y = kl_divergence %p, %s
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16]) {
  %pooled = pool mean %k stride(2)
  %p = score %q, %k
  %s = score %q, %pooled
  %best = top_k %s k(2)
  %tokens = expand %best
  // expected-error @below {{under expand, the stride of the scores (2) must equal that of tokens}}
  %y = kl_divergence %p, %s over(%tokens)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%l: i32[8, 4]) {
  // expected-error @below {{list must be i32[B, S, K] or i32[B, S, X, K], but l is i32[8, 4]}}
  %y = list_pools %l stride(2)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%l: i32[1, 8, 4]) {
  // expected-error @below {{the stride (0) must be}}
  %y = list_pools %l stride(0)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16], %d: f32[1, 8]) {
  %s = score %q, %k
  // expected-error @below {{may only be the upstream of one score_grad of its scores}}
  %y = kl_divergence_grad %s, %s upstream(%d)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16], %d: f32[1, 8, 8]) {
  %s = score %q, %k
  // expected-error @below {{result 2 must have no use, since there are no weights}}
  %y:3 = score_grad %s upstream(%d)
  return out = %y#2
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16], %d: f32[1, 8, 7]) {
  %s = score %q, %k
  // expected-error @below {{axis 2 of d (7) must equal that of the forward (8)}}
  %y:3 = score_grad %s upstream(%d)
  return out = %y#0
}

// -----

sparse_attn.program @p version 1 inputs(%d: f32[1, 8, 8]) {
  // expected-error @below {{first operand must be the result of a score, but is an input}}
  %y:3 = score_grad %d upstream(%d)
  return out = %y#0
}

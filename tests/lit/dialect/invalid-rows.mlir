// RUN: sparse-attn-opt %s --split-input-file --verify-diagnostics

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16]) {
  // expected-error @below {{softmax needs a gate}}
  %y = pool softmax %k stride(4)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16]) {
  // expected-error @below {{mean takes no gate or bias; only softmax does}}
  %y = pool mean %k gate(%k) stride(4)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%x: i32[1, 8, 16]) {
  // expected-error @below {{input must be float[B, N, G, D] or float[B, N, D], but x is i32[1, 8, 16]}}
  %y = pool mean %x stride(4)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16]) {
  // expected-error @below {{the pool's stride (0) must be from 1 to 1073741824}}
  %y = pool mean %k stride(0)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16]) {
  // expected-error @below {{the pool's window (2) must be at least its stride (4)}}
  %y = pool mean %k stride(4) window(2)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16]) {
  %a = pool mean %k stride(65536)
  // expected-error @below {{the tokens of one pool (4294967296) must be from 1 to}}
  %y = pool mean %a stride(65536)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16]) {
  // expected-error @below {{with split, the pool's stride (4) must divide its window (6)}}
  %y = pool mean %k stride(4) window(6) split
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16]) {
  // expected-error @below {{with split, the window over the stride (3) must divide the channels of k (16)}}
  %y = pool mean %k stride(2) window(6) split
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%s: f32[1, 8, 8]) {
  // expected-error @below {{of scores must be mean or max, with no split}}
  %y = pool max %s stride(2) window(4) split
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 16]) {
  // expected-error @below {{gate must be float[B, N, D], but q is float[1, 8, 4, 16]}}
  %y = pool softmax %k gate(%q) stride(4)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16], %x: float[1, 7, 16]) {
  // expected-error @below {{the length of x (7) must equal that of k (8)}}
  %y = pool softmax %k gate(%x) stride(4)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16], %x: float[1, 8, 8]) {
  // expected-error @below {{the channels of x (8) must equal that of k (16)}}
  %y = pool softmax %k gate(%x) stride(4)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16], %x: f32[16]) {
  // expected-error @below {{bias must be f32[slots, D] or float[slots, D], but x is f32[16]}}
  %y = pool softmax %k gate(%k) bias(%x) stride(4)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16], %x: f32[2, 16]) {
  // expected-error @below {{the rows of x (2) must equal the pool's stride (4)}}
  %y = pool softmax %k gate(%k) bias(%x) stride(4)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16], %x: f32[2, 16]) {
  // expected-error @below {{the rows of x (2) must equal the pool's window (4)}}
  %y = pool softmax %k gate(%k) bias(%x) stride(2) window(4)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16], %x: f32[2, 8]) {
  // expected-error @below {{the channels of x (8) must equal that of k (16)}}
  %y = pool softmax %k gate(%k) bias(%x) stride(2) window(4) split
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%x: float[1, 8, 2048]) {
  // expected-error @below {{the head size of x (2048) must be from 1 to 1024}}
  %y = rms_norm %x eps(0)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16]) {
  // expected-error @below {{eps (-1) must not be negative}}
  %y = rms_norm %k eps(-1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16], %x: f32[8]) {
  // expected-error @below {{the channels of x (8) must equal that of k (16)}}
  %y = rms_norm %k weight(%x) eps(0)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16], %x: f32[16]) {
  // expected-error @below {{expected 'weight(%w)' or 'weight(1 + %w)'}}
  %y = rms_norm %k weight(2 + %x) eps(0)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16], %c: f32[8, 4], %x: i32[8, 4]) {
  // expected-error @below {{float[positions, pairs], but x is i32[8, 4]}}
  %y = rope interleaved %k cos(%x) sin(%c)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16], %c: f32[8, 4], %x: i64[1, 7]) {
  // expected-error @below {{the length of x (7) must equal that of k (8)}}
  %y = rope interleaved %k cos(%c) sin(%c) positions(%x)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16], %c: f32[8, 4], %x: i32[1, 8]) {
  // expected-error @below {{takes positions or an offset, but not both}}
  %y = rope interleaved %k cos(%c) sin(%c) positions(%x) offset(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16], %c: f32[8, 4], %x: f32[8, 2]) {
  // expected-error @below {{the pairs of x (2) must equal that of c (4)}}
  %y = rope interleaved %k cos(%c) sin(%x)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16], %c: f32[8, 4]) {
  // expected-error @below {{the end of the rotated channels (18) must be from 2 to 16}}
  %y = rope half_split %k cos(%c) sin(%c) channel(10)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16], %c: f32[8, 4]) {
  // expected-error @below {{the position offset (-1) must be from 0 to}}
  %y = rope half_split %k cos(%c) sin(%c) offset(-1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%k: float[1, 8, 16], %c: f32[8, 4]) {
  // expected-error @below {{the positions of c (8) must exceed the last position of k (8)}}
  %y = rope half_split %k cos(%c) sin(%c) offset(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%c: f32[8, 4], %x: float[1, 12, 16]) {
  %a = pool mean %x stride(4)
  // expected-error @below {{must exceed the last position of the input (8)}}
  %y = rope half_split %a cos(%c) sin(%c)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %c: f32[8, 4], %x: float[1, 20, 16]) {
  %a, %l = attend %q, %x, %x
  // expected-error @below {{must exceed the last position of the input (19)}}
  %y = rope half_split %a cos(%c) sin(%c)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %c: f32[8, 4]) {
  // expected-error @below {{a part's logits must be float[B, S, H] or}}
  %y = gate (%q, %c)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %s: f32[1, 8, 8]) {
  // expected-error @below {{the heads of s (8) must equal that of q (4)}}
  %y = gate (%q, %s)
  return out = %y
}

// -----

sparse_attn.program @p version 1 inputs() {
  // expected-error @below {{needs one or more pairs of an output and its logits, but has 0 operands}}
  %y = "sparse_attn.gate"() : () -> !sparse_attn.tensor
  return out = %y
}

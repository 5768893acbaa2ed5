// RUN: sparse-attn-opt %s --split-input-file --verify-diagnostics

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[B, N, 16], %n: i32[B]) {
  // expected-error @below {{offsets must have the size B + 1, where the dimension B counts the requests, but n has B}}
  ragged(N) offsets(%n) rows(8)
  %y = rms_norm %x eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[B, N, 16], %n: f32[B]) {
  // expected-error @below {{lengths must be i32[B], but n is f32[B]}}
  lengths(N) from(%n)
  %y = rms_norm %x eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[B, N, 16], %n: i32[B]) {
  // expected-error @below {{needs the name of a dimension other than the batch, but has N + 1}}
  lengths(N + 1) from(%n)
  %y = rms_norm %x eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[B, N, 16], %n: i32[B]) {
  lengths(N) from(%n)
  // expected-error @below {{N has its lengths already}}
  lengths(N) from(%n)
  %y = rms_norm %x eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[B, N, 16], %n: i32[B]) {
  // expected-error @below {{plus (N) must be the same for all requests}}
  lengths(N) from(%n) plus(N)
  %y = rms_norm %x eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[B, N, 16], %n: i32[B]) {
  lengths(N) from(%n)
  %y = rms_norm %x eps(1)
  // expected-error @below {{what is viewed must be an input, but is computed}}
  %v = view %y along(N)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[B, N, 16], %n: i32[B]) {
  // expected-error @below {{along must name the dimension of an earlier 'ragged' or 'lengths', but is N}}
  %v = view %x along(N)
  lengths(N) from(%n)
  %y = rms_norm %v eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[B, N, 16], %n: i32[B]) {
  lengths(N) from(%n)
  // expected-error @below {{needs 2 to 8 axes, but n has 1}}
  %v = view %n along(N)
  %y = rms_norm %x eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[B, N, 16], %n: i32[B], %t: i32[B, 4]) {
  lengths(N) from(%n) left
  // expected-error @below {{needs 'lengths' without left padding for pages}}
  %v = view %x along(N) pages(%t)
  %y = rms_norm %v eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[B, N, 16]) {
  // expected-error @below {{needs a length without left padding for a stride}}
  %v = view %x stride(2)
  %y = rms_norm %v eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[2, N, 16], %n: i32[B]) {
  lengths(N) from(%n)
  // expected-error @below {{the first axis of x must be the dimension that counts the requests, but is 2}}
  %v = view %x
  %y = rms_norm %v eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[7, 16], %o: i32[B + 1]) {
  ragged(N) offsets(%o) rows(8)
  // expected-error @below {{the rows of x (7) must equal those of the ragged batch (8)}}
  %v = view %x along(N)
  %y = rms_norm %v eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[B, 8, 16], %n: i32[B]) {
  lengths(N) from(%n) left
  // expected-error @below {{the rows of x (8) must be written as the padded length (N) is}}
  %v = view %x along(N)
  %y = rms_norm %v eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[9, N, 16], %n: i32[B], %t: i32[B, 4]) {
  lengths(N) from(%n)
  // expected-error @below {{N is compiled in, so views must not make it differ among the requests}}
  %v = view %x along(N) pages(%t)
  %y = rms_norm %v eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: i8[B, N, 16]) {
  // expected-error @below {{needs a scale for e4m3 and i8, and for nothing else, but x holds i8}}
  %v = view %x
  %y = rms_norm %v eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[B, N, 16]) {
  // expected-error @below {{needs latent_fp8 or indexer_fp8 for u8, and for nothing else, but x holds float}}
  %v = view %x latent_fp8(128)
  %y = rms_norm %v eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: u8[B, N, 132]) {
  // expected-error @below {{may have only one of scale, latent_fp8 and indexer_fp8}}
  %v = view %x latent_fp8(128) indexer_fp8(128)
  %y = rms_norm %v eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: u8[B, N, 132]) {
  // expected-error @below {{needs pages, and u8[pages, page * (D + 4)], for indexer_fp8}}
  %v = view %x indexer_fp8(128)
  %y = rms_norm %v eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: i8[B, N], %s: f32[1]) {
  // expected-error @below {{needs quantised rows of the shape [D] or [G, D], but x has the rank 2}}
  %v = view %x scale(%s)
  %y = rms_norm %v eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: i8[B, N, 2, 16], %s: f32[2]) {
  // expected-error @below {{scale must be f32[1] or f32[G, D], but s has the size 2}}
  %v = view %x scale(%s)
  %y = rms_norm %v eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: u8[B, N, 652]) {
  // expected-error @below {{the bytes in a row of x (652) must be from 656}}
  %v = view %x latent_fp8(576)
  %y = rms_norm %v eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: u8[9, 256], %n: i32[B], %t: i32[B, 4]) {
  lengths(N) from(%n)
  // expected-error @below {{the bytes of a token (132) must divide those of a page (256)}}
  %v = view %x along(N) pages(%t) indexer_fp8(128)
  %y = rms_norm %v eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[B, N, 16]) {
  // expected-error @below {{cannot be returned, since it is an input}}
  %y = view %x
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[B, N, 16], %n: i32[B], %r: float[B, 1, 16]) {
  lengths(N) from(%n)
  %w = view %x along(N)
  // expected-error @below {{must append to a 'view' along a length, which has no other use}}
  %v = append %r to %w
  %y = rms_norm %w eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[B, N, 16], %n: i32[B], %r: float[B, 1, 16]) {
  lengths(N) from(%n)
  %w = view %x along(N)
  // expected-error @below {{x is written in place, so it must have no other use}}
  %v = append %r to %w
  %y = rms_norm %x eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[B, N, 16], %n: i32[B], %r: float[B, 1, 8]) {
  lengths(N) from(%n)
  %w = view %x along(N)
  // expected-error @below {{the head size of r (8) must equal that of x (16)}}
  %v = append %r to %w
  %y = rms_norm %v eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[B, N, 16], %s: i32[1], %u: i32[1]) {
  report to(%s)
  // expected-error @below {{may stand only once in a program}}
  report to(%u)
  %y = rms_norm %x eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: float[B, N, 16], %s: i32[2]) {
  // expected-error @below {{the size of s (2) must equal one word (1)}}
  report to(%s)
  %y = rms_norm %x eps(1)
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: i8[B, N, 2, 16], %s: f32[1]) {
  %v = view %x scale(%s)
  // expected-error @below {{query must be neither paged nor quantised, but x is}}
  %y, %l = attend %v, %v, %v
  return out = %y
}

// -----

sparse_attn.program @p version 1 dims(B, N)
    inputs(%x: f32[4, N], %n: i32[B]) {
  lengths(N) from(%n)
  // expected-error @below {{scores need a batch axis, since views make their shape differ among the requests}}
  %k = top_k %x k(2)
  %y, %c = list %k
  return out = %y
}

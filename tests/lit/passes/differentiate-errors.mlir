// RUN: sparse-attn-opt %s --split-input-file --verify-diagnostics --sparse-attn-differentiate=inputs=x

// expected-error @below {{'x' has no gradient: it feeds only a mask}}
sparse_attn.program @p version 1 inputs(%q: float[1, 4, 1, 8], %x: f32[4]) {
  %keys = mask(%batch, %head, %t, %s) {
    %level = read %x[%s] : f32
    %visible = arith.cmpf ord, %level, %level : f32
    yield %visible : i1
  }
  %out, %lse = attend %q, %q, %q over(%keys)
  return out = %out
}

// -----

// expected-error @below {{'x' has no gradient: the outputs read it only in comparisons, in roundings}}
sparse_attn.program @p version 1 inputs(%q: float[1, 4, 1, 8], %x: f32[4]) {
  %out, %lse = attend %q, %q, %q score(%score, %batch, %head, %t, %s) {
    %level = read %x[%s] : f32
    %y = math.floor %level : f32
    yield %y : f32
  }
  return out = %out
}

// -----

// expected-error @below {{'x' has no gradient: no output depends on it}}
sparse_attn.program @p version 1 inputs(%q: float[1, 4, 1, 8], %x: f32[4]) {
  %out, %lse = attend %q, %q, %q
  return out = %out
}

// -----

// expected-error @below {{the gradient of 'x' is named 'd_x', which the program uses}}
sparse_attn.program @p version 1 params(d_x: int) inputs(%x: float[1, 4, 1, 8]) {
  %out, %lse = attend %x, %x, %x
  return out = %out
}

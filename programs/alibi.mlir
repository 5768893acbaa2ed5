// With n the largest power of two up to H, head h < n has the slope 2^(-8 (h + 1) / n). The other
// heads take the slopes in between: 2^(-4 (2 (h - n) + 1) / n).
sparse_attn.program @alibi version 1 "Causal attention with a penalty that grows with distance."
    dims(B = 1, S = 4096, N = S, H = 32, G = H, D = 128, Dv = D)
    params(scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %v: float[B, N, G, Dv]) {
  %past = causal
  %out, %lse = attend %q, %k, %v over(%past) scale(scale) score(%score, %batch, %head, %t, %s) {
    %one = arith.constant 1 : i32
    %n = value(pow2(ceillog2(H + 1) - 1)) : i32
    %twice_n = value(pow2(ceillog2(H + 1))) : i32
    %unit = value(-4.0 / pow2(ceillog2(H + 1) - 1)) : f32

    // The exponent in units of -4 / n: 2 h + 2, or 2 (h - n) + 1.
    %twice_head = arith.addi %head, %head : i32
    %odd = arith.addi %twice_head, %one : i32
    %early_steps = arith.addi %odd, %one : i32
    %late_steps = arith.subi %odd, %twice_n : i32
    %early = arith.cmpi slt, %head, %n : i32
    %steps = arith.select %early, %early_steps, %late_steps : i32
    %real_steps = arith.sitofp %steps : i32 to f32
    %exponent = arith.mulf %real_steps, %unit : f32
    %slope = math.exp2 %exponent : f32

    %offset = arith.subi %s, %t : i32
    %real_offset = arith.sitofp %offset : i32 to f32
    %biased = math.fma %slope, %real_offset, %score : f32
    yield %biased : f32
  }
  return out = %out, lse = %lse
}

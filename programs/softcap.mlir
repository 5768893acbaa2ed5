// Each scaled score x becomes cap * tanh(x / cap).
sparse_attn.program @softcap version 1 "Causal attention whose scores stay between -cap and cap."
    dims(B = 1, S = 4096, N = S, H = 32, G = H, D = 128, Dv = D)
    params(cap: real = 50.0, scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %v: float[B, N, G, Dv]) {
  %past = causal
  %out, %lse = attend %q, %k, %v over(%past) scale(scale) score(%score, %batch, %head, %t, %s) {
    %cap = value(cap) : f32
    %inverse = value(1 / cap) : f32
    %ratio = arith.mulf %score, %inverse : f32
    %squashed = math.tanh %ratio : f32
    %capped = arith.mulf %squashed, %cap : f32
    yield %capped : f32
  }
  return out = %out, lse = %lse
}

// The first `prefix` tokens, such as a prompt or an image, read each other in both directions.
sparse_attn.program @prefix_lm version 1 "Causal attention, but every query reads the whole prefix."
    dims(B = 1, S = 4096, N = S, H = 32, G = H, D = 128, Dv = D)
    params(prefix: int = 256, scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %v: float[B, N, G, Dv]) {
  %past = causal
  %start = prefix(prefix)
  %keys = union %past, %start
  %out, %lse = attend %q, %k, %v over(%keys) scale(scale)
  return out = %out, lse = %lse
}

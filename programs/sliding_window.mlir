// The window counts the query's own token.
sparse_attn.program @sliding_window version 1 "Each query reads itself and the tokens just before it."
    dims(B = 1, S = 4096, N = S, H = 32, G = H, D = 128, Dv = D)
    params(window: int = 1024, scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %v: float[B, N, G, Dv]) {
  %recent = window(window)
  %out, %lse = attend %q, %k, %v over(%recent) scale(scale)
  return out = %out, lse = %lse
}

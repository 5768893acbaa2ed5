// All heads of a query share its list. Not causal: an entry of -1 is an empty slot.
// G defaults to 2, or to 1 if H is odd.
sparse_attn.program @sparse_gqa version 1 "Grouped-query attention over a list of keys for each query."
    dims(B = 1, S = 4096, N = S, H = 24, G = 2 - mod(H, 2), D = 256, Dv = D, K = 2048)
    params(scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %v: float[B, N, G, Dv],
           %indices: i32[B, S, K]) {
  %keys = indices %indices
  %out, %lse = attend %q, %k, %v over(%keys) scale(scale)
  return out = %out, lse = %lse
}

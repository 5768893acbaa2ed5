// For sequences that are packed into one row. Tokens with equal ids form a document.
sparse_attn.program @documents version 1 "Causal attention within each document."
    dims(B = 1, S = 4096, N = S, H = 32, G = H, D = 128, Dv = D)
    params(scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %v: float[B, N, G, Dv],
           %document_ids: i32[B, N]) {
  %past = causal
  %own = documents %document_ids
  %keys = intersect %past, %own
  %out, %lse = attend %q, %k, %v over(%keys) scale(scale)
  return out = %out, lse = %lse
}

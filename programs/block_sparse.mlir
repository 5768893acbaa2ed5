// Not causal. The last block of queries and of keys may be partial.
sparse_attn.program @block_sparse version 1 "Each block of queries reads the blocks of keys that a table marks."
    dims(B = 1, S = 4096, N = S, H = 32, G = H, D = 128, Dv = D)
    params(block_q: int = 128, block_k: int = 128, scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %v: float[B, N, G, Dv],
           %blocks: bool[B, H, ceildiv(S, block_q), ceildiv(N, block_k)]) {
  %keys = blocks %blocks size(block_q, block_k)
  %out, %lse = attend %q, %k, %v over(%keys) scale(scale)
  return out = %out, lse = %lse
}

// Each head ranks the earlier blocks by the product of its query and the block's mean key. It reads
// `blocks` of them: its own up to the query, and the best others.
sparse_attn.program @moba version 1 "MoBA: each head reads its own block and the best earlier ones."
    dims(B = 1, S = 4096, N = S, H = 32, G = H, D = 128, Dv = D)
    params(block: int = 512, blocks: int = 3, scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %v: float[B, N, G, Dv])
    requires(block >= 1, "block must be at least 1")
    requires(blocks >= 1, "blocks must be at least 1") {
  %means = pool mean %k stride(block)
  %scores = score %q, %means groups(H)
  %earlier = causal lag(1)
  %best = top_k %scores k(blocks - 1) among(%earlier)
  %chosen = expand %best
  %own = tail(block) own
  %keys = union %chosen, %own
  %out, %lse = attend %q, %k, %v over(%keys) scale(scale)
  %indices, %counts = list %keys
  return out = %out, lse = %lse, indices = %indices
}

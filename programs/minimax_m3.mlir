// Each KV group has one indexer head, and ranks blocks by their highest product. It reads `blocks`
// of them: the query's own up to the query, the `local_blocks` - 1 before it, and the best others.
// Queries and keys arrive normalised and rotated.
sparse_attn.program @minimax_m3 version 1 "MiniMax M3: each KV group reads its best blocks."
    dims(B = 1, S = 4096, N = S, H = 64, G = ceildiv(H, 16), D = 128, Dv = D, Di = 128)
    params(block: int = 128, blocks: int = 16, local_blocks: int = 1, scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %v: float[B, N, G, Dv],
           %index_q: float[B, S, G, Di], %index_k: float[B, N, Di])
    requires(block >= 1, "block must be at least 1")
    requires(local_blocks >= 1, "local_blocks must be at least 1")
    requires(blocks >= local_blocks, "blocks must be at least local_blocks") {
  %products = score %index_q, %index_k groups(G)
  %scores = pool max %products stride(block)
  %earlier = causal lag(1)
  %local = window((local_blocks - 1) * block + 1)
  %best = top_k %scores k(blocks - 1) among(%earlier) forced(%local)
  %chosen = expand %best
  %own = tail(block) own
  %keys = union %chosen, %own
  %out, %lse = attend %q, %k, %v over(%keys) scale(scale)
  %indices, %counts = list %keys
  return out = %out, lse = %lse, indices = %indices
}

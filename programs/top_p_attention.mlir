// Each KV group estimates its logits from a small query and key. It reads the fewest earlier tokens
// that hold the share p of the estimate's softmax, but no more than `budget`.
sparse_attn.program @top_p_attention version 1 "Each KV group reads the tokens that hold a share p."
    dims(B = 1, S = 4096, N = S, H = 32, G = ceildiv(H, 4), D = 128, Dv = D, Di = 32)
    params(p: real = 0.95, budget: int = 2048, index_scale: real = 1 / sqrt(Di),
           scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %v: float[B, N, G, Dv],
           %index_q: float[B, S, G, Di], %index_k: float[B, N, G, Di])
    requires(budget >= 1, "budget must be at least 1") {
  %scores = score %index_q, %index_k scale(index_scale)
  %past = causal
  %keys = top_p %scores p(p) k(budget) among(%past)
  %out, %lse = attend %q, %k, %v over(%keys) scale(scale)
  %indices, %counts = list %keys
  return out = %out, lse = %lse, indices = %indices
}

// An indexer scores gated pools of keys. Latent attention reads the tokens of the best pools,
// `budget` in all, and those that no complete pool holds yet. All of a record is key and value.
// Constant factors of the scores belong in index_weights.
sparse_attn.program @glm5_next version 1 "GLM5-next: latent attention over the best gated pools."
    dims(B = 1, S = 4096, N = S, H = 64, D = 512, Hi = 32, Di = 128)
    params(budget: int = 2048, pool: int = 4, index_fp8: int = 0, scale: real = 0.0625)
    inputs(%q: float[B, S, H, D], %kv: float[B, N, D], %index_q: float[B, S, Hi, Di],
           %index_k: float[B, N, Di], %index_weights: f32[B, S, Hi],
           %index_gate: float[B, N, Di], %index_bias: f32[pool, Di])
    requires(pool >= 1, "pool must be at least 1")
    requires(budget >= 1, "budget must be at least 1")
    requires(mod(budget, max(pool, 1)) == 0, "pool must divide budget") {
  %pooled = pool softmax %index_k gate(%index_gate) bias(%index_bias) stride(pool)
  %scores = score %index_q, %pooled weights(%index_weights) fp8(index_fp8)
      activation(%x, %batch, %head, %t, %entry) {
    %zero = arith.constant 0.0 : f32
    %relu = arith.maximumf %x, %zero : f32
    yield %relu : f32
  }
  %past = causal
  %pools = top_k %scores k(budget / pool) among(%past)
  %chosen = expand %pools
  %recent = tail(pool)
  %keys = union %chosen, %recent
  %out, %lse = attend %q, %kv, %kv over(%keys) scale(scale)
  %indices, %counts = list %keys
  return out = %out, lse = %lse, indices = %indices
}

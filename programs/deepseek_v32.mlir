// An indexer scores every earlier token, and latent attention reads the best `budget` of them.
// Constant factors of the scores belong in index_weights. GLM-5 is this program with H = 64,
// Hi = 32 and scale = 0.0625.
sparse_attn.program @deepseek_v32 version 1 "DeepSeek V3.2: latent attention over the best tokens."
    dims(B = 1, S = 4096, N = S, H = 128, D = 576, Hi = 64, Di = 128)
    params(budget: int = 2048, value_dim: int = min(512, D), index_fp8: int = 0,
           scale: real = 0.135234)
    inputs(%q: float[B, S, H, D], %kv: float[B, N, D], %index_q: float[B, S, Hi, Di],
           %index_k: float[B, N, Di], %index_weights: f32[B, S, Hi])
    requires(budget >= 1, "budget must be at least 1") {
  %scores = score %index_q, %index_k weights(%index_weights) fp8(index_fp8)
      activation(%x, %batch, %head, %t, %entry) {
    %zero = arith.constant 0.0 : f32
    %relu = arith.maximumf %x, %zero : f32
    yield %relu : f32
  }
  %past = causal
  %keys = top_k %scores k(budget) among(%past)
  %out, %lse = attend %q, %kv, %kv over(%keys) scale(scale) value_dim(value_dim)
  %indices, %counts = list %keys
  return out = %out, lse = %lse, indices = %indices
}

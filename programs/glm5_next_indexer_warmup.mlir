// Trains the indexer of glm5_next before it chooses. A complete pool's target is the probabilities
// of dense causal attention, summed over heads and over its tokens. The tail has none.
sparse_attn.program @glm5_next_indexer_warmup version 1
    "GLM5-next: the indexer's loss on all complete pools."
    dims(B = 1, S = 4096, N = S, H = 64, D = 512, Hi = 32, Di = 128)
    params(pool: int = 4, index_fp8: int = 0, scale: real = 0.0625)
    inputs(%q: float[B, S, H, D], %kv: float[B, N, D], %index_q: float[B, S, Hi, Di],
           %index_k: float[B, N, Di], %index_weights: f32[B, S, Hi],
           %index_gate: float[B, N, Di], %index_bias: f32[pool, Di])
    requires(pool >= 1, "pool must be at least 1") {
  %past = causal
  %out, %lse = attend %q, %kv, %kv over(%past) scale(scale)
  %target = score %q, %kv groups(ceildiv(H, 128)) scale(scale)
      activation(%x, %batch, %head, %t, %s) {
    %first_query = value(N - S) : i32
    %query = arith.subi %t, %first_query : i32
    %total = read %lse[%batch, %query, %head] : f32
    %log_share = arith.subf %x, %total : f32
    %share = math.exp %log_share : f32
    yield %share : f32
  }
  %pooled = pool softmax %index_k gate(%index_gate) bias(%index_bias) stride(pool)
  %scores = score %index_q, %pooled weights(%index_weights) fp8(index_fp8)
      activation(%x, %batch, %head, %t, %entry) {
    %zero = arith.constant 0.0 : f32
    %relu = arith.maximumf %x, %zero : f32
    yield %relu : f32
  }
  %loss = kl_divergence %target, %scores over(%past)
  return loss = %loss
}

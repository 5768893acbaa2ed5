// Trains the indexer of glm5_next, whose outputs `lse` and `indices` are. A chosen pool's target is
// the attention's probabilities, summed over heads and over its tokens. The tail has none.
sparse_attn.program @glm5_next_indexer_loss version 1
    "GLM5-next: the indexer's loss on the chosen pools."
    dims(B = 1, S = 4096, N = S, H = 64, D = 512, Hi = 32, Di = 128, K = 2051)
    params(pool: int = 4, index_fp8: int = 0, scale: real = 0.0625)
    inputs(%q: float[B, S, H, D], %kv: float[B, N, D], %index_q: float[B, S, Hi, Di],
           %index_k: float[B, N, Di], %index_weights: f32[B, S, Hi],
           %index_gate: float[B, N, Di], %index_bias: f32[pool, Di], %lse: f32[B, S, H],
           %indices: i32[B, S, K])
    requires(pool >= 1, "pool must be at least 1") {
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
  %chosen = list_pools %indices stride(pool)
  %pools = indices %chosen
  %loss = kl_divergence %target, %scores over(%pools)
  return loss = %loss
}

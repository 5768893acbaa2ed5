// Trains the indexer of qwen4_exp, whose outputs `lse` and `indices` are. A chosen pool's target is
// the largest of its tokens' probabilities, each summed over all heads. The tail has none.
sparse_attn.program @qwen4_exp_indexer_loss version 1
    "Qwen4-Exp: the indexer's loss on the chosen pools."
    dims(B = 1, S = 4096, N = S, H = 24, G = 2 - mod(H, 2), D = 256,
         Hi = 4, Di = 128, T = N, R = min(32, floordiv(Di, 2)), K = 2051)
    params(pool: int = 4, index_fp8: int = 0, eps: real = 1.0e-6, scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %index_q: float[B, S, Hi, Di],
           %index_k: float[B, N, Di], %index_norm: f32[Di], %cos: f32[T, R], %sin: f32[T, R],
           %lse: f32[B, S, H], %indices: i32[B, S, K])
    requires(pool >= 1, "pool must be at least 1") {
  %target = score %q, %k scale(scale)
      activation(%x, %batch, %head, %t, %s) {
    %first_query = value(N - S) : i32
    %query = arith.subi %t, %first_query : i32
    %total = read %lse[%batch, %query, %head] : f32
    %log_share = arith.subf %x, %total : f32
    %share = math.exp %log_share : f32
    yield %share : f32
  }
  %pooled = pool mean %index_k stride(pool)
  %normed = rms_norm %pooled weight(1 + %index_norm) eps(eps)
  %rotated = rope half_split %normed cos(%cos) sin(%sin)
  %scores = score %index_q, %rotated fp8(index_fp8)
      activation(%x, %batch, %head, %t, %entry) {
    %zero = arith.constant 0.0 : f32
    %relu = arith.maximumf %x, %zero : f32
    yield %relu : f32
  }
  %chosen = list_pools %indices stride(pool)
  %pools = indices %chosen
  %loss = kl_divergence %target, %scores over(%pools) pool_max
  return loss = %loss
}

// Trains the indexer of deepseek_v32 before it chooses. The target is the probabilities of dense
// causal attention, summed over heads.
sparse_attn.program @deepseek_v32_indexer_warmup version 1
    "DeepSeek V3.2: the indexer's loss on all earlier tokens."
    dims(B = 1, S = 4096, N = S, H = 128, D = 576, Hi = 64, Di = 128)
    params(index_fp8: int = 0, scale: real = 0.135234)
    inputs(%q: float[B, S, H, D], %kv: float[B, N, D], %index_q: float[B, S, Hi, Di],
           %index_k: float[B, N, Di], %index_weights: f32[B, S, Hi]) {
  %past = causal
  %out, %lse = attend %q, %kv, %kv over(%past) scale(scale) value_dim(min(512, D))
  %target = score %q, %kv groups(ceildiv(H, 128)) scale(scale)
      activation(%x, %batch, %head, %t, %s) {
    %first_query = value(N - S) : i32
    %query = arith.subi %t, %first_query : i32
    %total = read %lse[%batch, %query, %head] : f32
    %log_share = arith.subf %x, %total : f32
    %share = math.exp %log_share : f32
    yield %share : f32
  }
  %scores = score %index_q, %index_k weights(%index_weights) fp8(index_fp8)
      activation(%x, %batch, %head, %t, %entry) {
    %zero = arith.constant 0.0 : f32
    %relu = arith.maximumf %x, %zero : f32
    yield %relu : f32
  }
  %loss = kl_divergence %target, %scores over(%past)
  return loss = %loss
}

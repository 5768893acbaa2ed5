// One softmax reads a window of tokens, the `budget` best compressed entries, and a sink. An entry
// pools the first half of the previous pool's channels and the second half of its own. q, kv and
// index_q arrive normalised and rotated. The tables hold a row for each position, and a column for
// each rotary pair. `indices` names entries, not tokens.
sparse_attn.program @deepseek_v4_csa version 1 "DeepSeek V4: a window and the best pooled entries."
    dims(B = 1, S = 4096, N = S, H = 64, D = 512, Hi = 64, Di = 128,
         T = max(N, 1), R = min(32, floordiv(min(D, Di), 2)))
    params(budget: int = 512, pool: int = 4, window: int = 128, index_fp8: int = 0,
           eps: real = 1.0e-6, scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %kv: float[B, N, D], %sinks: f32[H],
           %pool_kv: float[B, N, 2 * D], %pool_gate: float[B, N, 2 * D],
           %pool_bias: f32[pool, 2 * D], %pool_norm: f32[D],
           %index_q: float[B, S, Hi, Di], %index_k: float[B, N, 2 * Di],
           %index_weights: f32[B, S, Hi], %index_gate: float[B, N, 2 * Di],
           %index_bias: f32[pool, 2 * Di], %index_norm: f32[Di], %cos: f32[T, R], %sin: f32[T, R])
    requires(budget >= 1, "budget must be at least 1") {
  %index_pooled = pool softmax %index_k gate(%index_gate) bias(%index_bias)
      stride(pool) window(2 * pool) split
  %index_normed = rms_norm %index_pooled weight(%index_norm) eps(eps)
  %index_entries = rope interleaved %index_normed cos(%cos) sin(%sin) channel(Di - 2 * R)
  %scores = score %index_q, %index_entries weights(%index_weights) fp8(index_fp8)
      activation(%x, %batch, %head, %t, %entry) {
    %zero = arith.constant 0.0 : f32
    %relu = arith.maximumf %x, %zero : f32
    yield %relu : f32
  }
  %past = causal
  %chosen = top_k %scores k(budget) among(%past)

  %pooled = pool softmax %pool_kv gate(%pool_gate) bias(%pool_bias)
      stride(pool) window(2 * pool) split
  %normed = rms_norm %pooled weight(%pool_norm) eps(eps)
  %entries = rope interleaved %normed cos(%cos) sin(%sin) channel(D - 2 * R)
  %recent = window(window)
  %mixed, %lse = attend %q, %kv, %kv over(%recent) also(%entries, %entries over(%chosen))
      sinks(%sinks) scale(scale)
  %out = rope interleaved %mixed cos(%cos) sin(%sin) channel(D - 2 * R) inverse
  %indices, %counts = list %chosen
  return out = %out, lse = %lse, indices = %indices
}

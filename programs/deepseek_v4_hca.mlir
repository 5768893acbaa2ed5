// One softmax reads a window of tokens, every complete compressed entry, and a sink. Nothing is
// selected. q and kv arrive normalised and rotated. Keys are also values, so the output's rotation
// is undone. The tables hold a row for each position, and a column for each rotary pair.
sparse_attn.program @deepseek_v4_hca version 1 "DeepSeek V4: a window and all pooled entries."
    dims(B = 1, S = 4096, N = S, H = 64, D = 512, T = max(N, 1), R = min(32, floordiv(D, 2)))
    params(pool: int = 128, window: int = 128, eps: real = 1.0e-6, scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %kv: float[B, N, D], %sinks: f32[H],
           %pool_kv: float[B, N, D], %pool_gate: float[B, N, D], %pool_bias: f32[pool, D],
           %pool_norm: f32[D], %cos: f32[T, R], %sin: f32[T, R]) {
  %pooled = pool softmax %pool_kv gate(%pool_gate) bias(%pool_bias) stride(pool)
  %normed = rms_norm %pooled weight(%pool_norm) eps(eps)
  %entries = rope interleaved %normed cos(%cos) sin(%sin) channel(D - 2 * R)
  %recent = window(window)
  %past = causal
  %mixed, %lse = attend %q, %kv, %kv over(%recent) also(%entries, %entries over(%past))
      sinks(%sinks) scale(scale)
  %out = rope interleaved %mixed cos(%cos) sin(%sin) channel(D - 2 * R) inverse
  return out = %out, lse = %lse
}

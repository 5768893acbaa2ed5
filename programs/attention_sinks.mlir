// A sink is a learnt logit for each head. It joins the denominator of the softmax alone, so that a
// head can attend to nothing.
sparse_attn.program @attention_sinks version 1 "A sliding window with a sink logit for each head."
    dims(B = 1, S = 4096, N = S, H = 32, G = H, D = 128, Dv = D)
    params(window: int = 128, scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %v: float[B, N, G, Dv],
           %sinks: f32[H]) {
  %recent = window(window)
  %out, %lse = attend %q, %k, %v over(%recent) sinks(%sinks) scale(scale)
  return out = %out, lse = %lse
}

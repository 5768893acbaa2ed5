// An indexer scores mean pools of keys. All heads read the tokens of the best pools, `budget` in
// all, and those that no complete pool holds yet. q, k and index_q arrive normalised and rotated,
// and index_k raw. The tables hold a row for each position, and a column for each rotary pair.
sparse_attn.program @qwen4_exp version 1 "Qwen4-Exp: gated attention over the best mean pools."
    dims(B = 1, S = 4096, N = S, H = 24, G = 2 - mod(H, 2), D = 256, Dv = D,
         Hi = 4, Di = 128, T = N, R = min(32, floordiv(Di, 2)))
    params(budget: int = 2048, pool: int = 4, index_fp8: int = 0, eps: real = 1.0e-6,
           scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %v: float[B, N, G, Dv],
           %gate: float[B, S, H, Dv], %index_q: float[B, S, Hi, Di], %index_k: float[B, N, Di],
           %index_norm: f32[Di], %cos: f32[T, R], %sin: f32[T, R])
    requires(pool >= 1, "pool must be at least 1")
    requires(budget >= 1, "budget must be at least 1")
    requires(mod(budget, max(pool, 1)) == 0, "pool must divide budget") {
  %pooled = pool mean %index_k stride(pool)
  %normed = rms_norm %pooled weight(1 + %index_norm) eps(eps)
  %rotated = rope half_split %normed cos(%cos) sin(%sin)
  %scores = score %index_q, %rotated fp8(index_fp8)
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
  %mixed, %lse = attend %q, %k, %v over(%keys) scale(scale)
  %out = gate (%mixed, %gate)
  %indices, %counts = list %keys
  return out = %out, lse = %lse, indices = %indices
}

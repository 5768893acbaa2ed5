// Higher scores come first, then lower indices. NaN and -inf are never chosen. Each row of indices
// ascends, and is padded with -1.
sparse_attn.program @top_k version 1 "The k highest scores of each row."
    dims(S = 4096, N = 32768)
    params(k: int = 2048)
    inputs(%scores: f32[S, N])
    requires(k >= 1, "k must be at least 1") {
  %chosen = top_k %scores k(k)
  %indices, %counts = list %chosen
  return indices = %indices, counts = %counts
}

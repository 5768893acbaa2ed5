// The scores are logits. A row keeps its highest ones until they hold the share p of its softmax,
// but no more than k. Each row of indices ascends, and is padded with -1.
sparse_attn.program @top_p version 1 "The fewest scores of each row that hold the share p."
    dims(S = 4096, N = 32768)
    params(p: real = 0.95, k: int = 2048)
    inputs(%scores: f32[S, N])
    requires(k >= 1, "k must be at least 1") {
  %chosen = top_p %scores p(p) k(k)
  %indices, %counts = list %chosen
  return indices = %indices, counts = %counts
}

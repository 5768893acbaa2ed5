// scores[t, s] is the sum over heads of index_weights[t, h] * relu(<index_q[t, h], index_k[s]>).
// Not causal. With index_fp8 = 1, queries and keys are rounded to e4m3, with a scale for each row.
sparse_attn.program @index_scores version 1 "An indexer's score for each query and key."
    dims(B = 1, S = 4096, N = S, Hi = 64, Di = 128)
    params(index_fp8: int = 0)
    inputs(%index_q: float[B, S, Hi, Di], %index_k: float[B, N, Di],
           %index_weights: f32[B, S, Hi]) {
  %scores = score %index_q, %index_k weights(%index_weights) fp8(index_fp8)
      activation(%x, %batch, %head, %t, %entry) {
    %zero = arith.constant 0.0 : f32
    %relu = arith.maximumf %x, %zero : f32
    yield %relu : f32
  }
  return scores = %scores
}

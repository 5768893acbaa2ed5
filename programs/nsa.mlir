// Three softmaxes, each times the sigmoid of its gate: over mean-pooled blocks, over the tokens of
// `blocks` chosen blocks, and over a window. The first one's probabilities, summed over a KV group,
// rank the blocks. The query's own block, the one before it and the first are always chosen.
// `lse` is that of the chosen blocks.
sparse_attn.program @nsa version 1 "Native sparse attention: pooled, selected and window branches."
    dims(B = 1, S = 4096, N = S, H = 64, G = ceildiv(H, 16), D = 192, Dv = min(128, D))
    params(block: int = 64, blocks: int = 16, window: int = 512, scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %v: float[B, N, G, Dv],
           %pooled_gate: float[B, S, H], %selected_gate: float[B, S, H],
           %window_gate: float[B, S, H])
    requires(block >= 1, "block must be at least 1")
    requires(blocks >= 1, "blocks must be at least 1") {
  %pooled_k = pool mean %k stride(block)
  %pooled_v = pool mean %v stride(block)
  %past = causal
  %pooled, %pooled_lse = attend %q, %pooled_k, %pooled_v over(%past) scale(scale)
  %scores = score %q, %pooled_k scale(scale) activation(%x, %batch, %head, %t, %entry) {
    %first_query = value(N - S) : i32
    %query = arith.subi %t, %first_query : i32
    %total = read %pooled_lse[%batch, %query, %head] : f32
    %log_share = arith.subf %x, %total : f32
    %share = math.exp %log_share : f32
    yield %share : f32
  }
  %earlier = causal lag(1)
  %first = prefix(block)
  %previous = window(block + 1)
  %always = union %first, %previous
  %best = top_k %scores k(blocks - 1) among(%earlier) forced(%always)
  %chosen = expand %best
  %own = tail(block) own
  %keys = union %chosen, %own
  %selected, %lse = attend %q, %k, %v over(%keys) scale(scale)
  %recent = window(window)
  %local, %local_lse = attend %q, %k, %v over(%recent) scale(scale)
  %out = gate (%pooled, %pooled_gate), (%selected, %selected_gate), (%local, %window_gate)
  %indices, %counts = list %keys
  return out = %out, lse = %lse, indices = %indices
}

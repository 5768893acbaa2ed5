// onnxruntime's DynamicSparseAttention in the mode local_plus_selected, with an interleaved
// rotation, sinks, and auxiliary keys that are also values. The list names auxiliary rows, which
// have no position. The rest is as in dynamic_sparse_attention.
sparse_attn.program @dynamic_sparse_attention_local version 1
    "Appends to a cache, and attends to a window of it and to listed auxiliary rows."
    dims(B = 1, S = 4096, N = S, H = 64, G = 1, D = 512, A = ceildiv(N, 4), K = 512,
         T = N, R = min(32, floordiv(D, 2)))
    params(window: int = 128, rotary_offset: int = D - 2 * R, scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %k: float[B, S, G, D], %v: float[B, S, G, D],
           %k_cache: float[B, N, G, D], %v_cache: float[B, N, G, D], %seqlens_k: i32[B],
           %auxiliary_k: float[B, A, G, D], %indices: i32[B, S, K], %counts: i32[B, S],
           %cos: float[T, R], %sin: float[T, R], %sinks: float[H]) {
  lengths(N) from(%seqlens_k) plus(1) least(S)
  %q_rotated = rope interleaved %q cos(%cos) sin(%sin) channel(rotary_offset) lenient
  %k_rotated = rope interleaved %k cos(%cos) sin(%sin) channel(rotary_offset) lenient
  %old_keys = view %k_cache along(N)
  %old_values = view %v_cache along(N)
  %keys = append %k_rotated to %old_keys
  %values = append %v to %old_values
  %recent = window(window)
  %near, %near_lse = attend %q_rotated, %keys, %values over(%recent) sinks(%sinks) scale(scale)
  %selected = indices %indices counts(%counts)
  %far, %far_lse = attend %q_rotated, %auxiliary_k, %auxiliary_k over(%selected) scale(scale)
  %out, %lse = merge (%near, %near_lse), (%far, %far_lse)
  return out = %out, lse = %lse
}

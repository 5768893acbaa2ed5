// onnxruntime's DynamicSparseAttention in the mode selected_only, with a norm and a half-split
// rotation. The caches have N slots, and `seqlens_k` is a request's length after the call, less 1.
// The operator's library writes the other forms in the same way.
sparse_attn.program @dynamic_sparse_attention version 1
    "Appends to a cache, and attends to the slots that a list names."
    dims(B = 1, S = 4096, N = S, H = 24, G = 2 - mod(H, 2), D = 256, K = 2048,
         T = N, R = min(32, floordiv(D, 2)))
    params(rotary_offset: int = 0, eps: real = 1.0e-6, scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %k: float[B, S, G, D], %v: float[B, S, G, D],
           %k_cache: float[B, N, G, D], %v_cache: float[B, N, G, D], %seqlens_k: i32[B],
           %indices: i32[B, S, K], %counts: i32[B, S], %q_norm: float[D], %k_norm: float[D],
           %cos: float[T, R], %sin: float[T, R]) {
  lengths(N) from(%seqlens_k) plus(1) least(S)
  %q_normed = rms_norm %q weight(%q_norm) eps(eps)
  %k_normed = rms_norm %k weight(%k_norm) eps(eps)
  %q_rotated = rope half_split %q_normed cos(%cos) sin(%sin) channel(rotary_offset) lenient
  %k_rotated = rope half_split %k_normed cos(%cos) sin(%sin) channel(rotary_offset) lenient
  %old_keys = view %k_cache along(N)
  %old_values = view %v_cache along(N)
  %keys = append %k_rotated to %old_keys
  %values = append %v to %old_values
  %selected = indices %indices counts(%counts)
  %past = causal
  %visible = intersect %selected, %past
  %out, %lse = attend %q_rotated, %keys, %values over(%visible) scale(scale)
  return out = %out, lse = %lse
}

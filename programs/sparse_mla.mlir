// Each token has one record, which all heads share. The whole record is the key, and its first
// value_dim columns are the value. Not causal: an entry of -1 is an empty slot.
sparse_attn.program @sparse_mla version 1 "Latent attention over a list of keys for each query."
    dims(B = 1, S = 4096, N = S, H = 128, D = 576, K = 2048)
    params(value_dim: int = min(512, D), scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %kv: float[B, N, D], %indices: i32[B, S, K]) {
  %keys = indices %indices
  %out, %lse = attend %q, %kv, %kv over(%keys) scale(scale) value_dim(value_dim)
  return out = %out, lse = %lse
}

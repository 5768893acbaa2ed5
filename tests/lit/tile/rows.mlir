// RUN: split-file %s %t
// DEFINE: %{tile} = --sparse-attn-specialize --sparse-attn-plan-iteration \
// DEFINE:   --sparse-attn-choose-schedule --sparse-attn-tile \
// DEFINE:   | FileCheck %s --implicit-check-not=tile.kernel --implicit-check-not=_result

// Nothing between the keys and their FP8 form goes to memory.
// RUN: sparse-attn-opt %t/fused.mlir %{tile} --check-prefix=FUSED
// FUSED: tile.kernel "pool, rms norm, rope, quantise"
// FUSED: tile.write_vector{{.*}}xf8E4M3FN>
// FUSED: tile.kernel "quantise"
// FUSED: tile.kernel "scores"

// A value with a second use ends its chain.
// RUN: sparse-attn-opt %t/shared.mlir %{tile} --check-prefix=SHARED
// SHARED: tile.kernel "pool, rms norm"
// SHARED: tile.read_vector
// SHARED: tile.round {{.*}} to bf16
// SHARED: tile.tensor "normed"
// SHARED: tile.kernel "rope"

// Attention writes the result, of which the rope then reads and writes only 16 channels.
// RUN: sparse-attn-opt %t/in-place.mlir %{tile} --check-prefix=IN-PLACE \
// RUN:   --implicit-check-not=tile.write_vector
// IN-PLACE: tile.kernel "attention"
// IN-PLACE: tile.tensor "out"
// IN-PLACE: tile.kernel "rope"
// IN-PLACE-COUNT-2: tile.write_vector

//--- fused.mlir
sparse_attn.program @fused version 1 dims(S = 64, N = 256)
    inputs(%q: float[1, S, 64, 128], %x: float[1, N, 128], %cos: f32[N, 32], %sin: f32[N, 32]) {
  %pooled = pool mean %x stride(4)
  %normed = rms_norm %pooled eps(1.0e-6)
  %k = rope half_split %normed cos(%cos) sin(%sin)
  %scores = score %q, %k fp8(1)
  return scores = %scores
}

//--- shared.mlir
sparse_attn.program @shared version 1 dims(N = 256)
    inputs(%x: float[1, N, 128], %cos: f32[N, 32], %sin: f32[N, 32]) {
  %pooled = pool mean %x stride(4)
  %normed = rms_norm %pooled eps(1.0e-6)
  %k = rope half_split %normed cos(%cos) sin(%sin)
  return normed = %normed, k = %k
}

//--- in-place.mlir
sparse_attn.program @in_place version 1 dims(N = 256)
    inputs(%q: float[1, N, 4, 128], %k: float[1, N, 4, 128], %cos: f32[N, 8], %sin: f32[N, 8]) {
  %keys = causal
  %turned, %lse = attend %q, %k, %k over(%keys)
  %out = rope interleaved %turned cos(%cos) sin(%sin) channel(112) inverse
  return out = %out
}

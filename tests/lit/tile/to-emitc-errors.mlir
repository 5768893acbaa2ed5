// RUN: sparse-attn-opt %s --tile-to-emitc --split-input-file --verify-diagnostics

tile.kernel "k" warps 4 blocks "1" {
  // expected-error @below {{has no conversion to EmitC}}
  tile.sync
}

// -----

tile.kernel "k" warps 4 blocks "1" {
  %x = tile.scalar "scale" : f32
  // expected-error @below {{has no conversion to EmitC}}
  %y = math.atan %x : f32
}

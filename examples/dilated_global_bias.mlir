// A pattern that no built-in program has. A query reads
//   - its last `window` tokens,
//   - as many tokens again, `dilation` apart, and
//   - the first `global_tokens` tokens.
// A key at distance d gains bias[head, d]; the table's last column serves all greater distances.
//
//   sparse-attn run examples/dilated_global_bias.mlir --shape S=2048,H=4 --check
sparse_attn.program @dilated_global_bias version 1
    "Dilated windows and global tokens, with a relative-position bias."
    dims(B = 1, S = 4096, N = S, H = 32, G = H, D = 128, Dv = D, R = 128)
    params(window: int = 512, dilation: int = 4, global_tokens: int = 64,
           scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %v: float[B, N, G, Dv],
           %bias: float[H, R]) {
  %near = window(window)

  %reach = window(window * dilation)
  %in_step = mask(%batch, %head, %t, %s) {
    %zero = arith.constant 0 : i32
    %dilation = value(dilation) : i32
    %distance = arith.subi %t, %s : i32
    %rest = arith.remsi %distance, %dilation : i32
    %visible = arith.cmpi eq, %rest, %zero : i32
    yield %visible : i1
  }
  %dilated = intersect %reach, %in_step

  %first = prefix(global_tokens)
  %past = causal
  %global = intersect %first, %past

  %keys = union %near, %dilated, %global
  %out, %lse = attend %q, %k, %v over(%keys) scale(scale) score(%x, %batch, %head, %t, %s) {
    %last = value(R - 1) : i32
    %distance = arith.subi %t, %s : i32
    %column = arith.minsi %distance, %last : i32
    %offset = read %bias[%head, %column] : f32
    %y = arith.addf %x, %offset : f32
    yield %y : f32
  }
  return out = %out, lse = %lse
}

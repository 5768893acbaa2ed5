// The tokens are the rows of an image that is `width` wide. A query reads the square of `kernel` by
// `kernel` tokens around it. At a border the square shifts inward, and keeps its size.
sparse_attn.program @neighborhood_2d version 1 "Each pixel reads the square of pixels around it."
    dims(B = 1, S = 4096, N = S, H = 32, G = H, D = 128, Dv = D)
    params(width: int = 64, kernel: int = 7, scale: real = 1 / sqrt(D))
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %v: float[B, N, G, Dv])
    requires(width >= 1, "width must be at least 1")
    requires(kernel >= 1, "kernel must be at least 1") {
  %near = mask(%batch, %head, %t, %s) {
    %zero = arith.constant 0 : i32
    %width = value(width) : i32
    %kernel = value(kernel) : i32
    %radius = value(floordiv(kernel, 2)) : i32
    %last_top = value(max(ceildiv(N, width) - kernel, 0)) : i32
    %last_left = value(max(width - kernel, 0)) : i32

    %row = arith.divsi %t, %width : i32
    %centred_top = arith.subi %row, %radius : i32
    %lowered_top = arith.maxsi %centred_top, %zero : i32
    %top = arith.minsi %lowered_top, %last_top : i32
    %key_row = arith.divsi %s, %width : i32
    %down = arith.subi %key_row, %top : i32
    %below_top = arith.cmpi sge, %down, %zero : i32
    %above_bottom = arith.cmpi slt, %down, %kernel : i32
    %in_rows = arith.andi %below_top, %above_bottom : i1

    %column = arith.remsi %t, %width : i32
    %centred_left = arith.subi %column, %radius : i32
    %shifted_left = arith.maxsi %centred_left, %zero : i32
    %left = arith.minsi %shifted_left, %last_left : i32
    %key_column = arith.remsi %s, %width : i32
    %across = arith.subi %key_column, %left : i32
    %after_left = arith.cmpi sge, %across, %zero : i32
    %before_right = arith.cmpi slt, %across, %kernel : i32
    %in_columns = arith.andi %after_left, %before_right : i1

    %inside = arith.andi %in_rows, %in_columns : i1
    yield %inside : i1
  }
  %out, %lse = attend %q, %k, %v over(%near) scale(scale)
  return out = %out, lse = %lse
}

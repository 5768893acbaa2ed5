// RUN: sparse-attn-opt %s --split-input-file --verify-diagnostics

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  // expected-error @below {{region (batch, head, t, s) must take ('i32', 'i32', 'i32', 'i32'), but takes ('i32', 'i32')}}
  %p = mask(%t, %s) {
    yield %t : i32
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  // expected-error @below {{region score(score, batch, head, t, s) must take}}
  %o, %l = attend %q, %k, %k score(%x) {
    yield %x : f32
  }
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  // expected-error @below {{expected the names of the region's arguments}}
  %o, %l = attend %q, %k, %k score() {}
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %p = mask(%b, %h, %t, %s) {
    // expected-error @below {{must give ('i1'), but gives ('i32')}}
    yield %t : i32
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %p = mask(%b, %h, %t, %s) {
    %true = arith.constant true
    // expected-error @below {{is not one of the ops that a scalar region may hold}}
    %x = arith.ceildivui %t, %s : i32
    yield %true : i1
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %p = mask(%b, %h, %t, %s) {
    %true = arith.constant true
    // expected-error @below {{must give i1, i32, i64 or f32, but gives 'f64'}}
    %x = arith.constant 1.0 : f64
    yield %true : i1
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %p = mask(%b, %h, %t, %s) {
    %true = arith.constant true
    // expected-error @below {{must have no fast-math, overflow or exact flag}}
    %x = arith.addi %t, %s overflow<nsw> : i32
    yield %true : i1
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %p = mask(%b, %h, %t, %s) {
    %true = arith.constant true
    // expected-error @below {{must have no fast-math, overflow or exact flag}}
    %x = arith.divsi %t, %s exact : i32
    yield %true : i1
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %p = mask(%b, %h, %t, %s) {
    %true = arith.constant true
    %x = value(1) : f32
    // expected-error @below {{must have no fast-math, overflow or exact flag}}
    %y = math.exp %x fastmath<fast> : f32
    yield %true : i1
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %p = mask(%b, %h, %t, %s) {
    %true = arith.constant true
    // expected-error @below {{must take i32 or i64, but takes i1}}
    %x = arith.addi %true, %true : i1
    yield %true : i1
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %p = mask(%b, %h, %t, %s) {
    %true = arith.constant true
    // expected-error @below {{must take i1, but takes 'i32'; use arith.sitofp}}
    %x = arith.uitofp %t : i32 to f32
    yield %true : i1
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %p = mask(%b, %h, %t, %s) {
    %true = arith.constant true
    %x = value(1) : f32
    // expected-error @below {{must give i32, but gives 'i64'}}
    %y = arith.fptosi %x : f32 to i64
    yield %true : i1
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %p = mask(%b, %h, %t, %s) {
    %true = arith.constant true
    // expected-error @below {{needs 4 indices for q, but has 1}}
    %x = read %q[%b] : f32
    yield %true : i1
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %p = mask(%b, %h, %t, %s) {
    %true = arith.constant true
    // expected-error @below {{must give f32 for q, which holds float, but gives i32}}
    %x = read %q[%b, %t, %h, %b] : i32
    yield %true : i1
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %p = mask(%b, %h, %t, %s) {
    %true = arith.constant true
    // expected-error @below {{'else' value must be 'f32', but is 'i32'}}
    %x = "sparse_attn.read"(%q, %t) <{operandSegmentSizes = array<i32: 1, 0, 0, 1>}> : (!sparse_attn.tensor, i32) -> f32
    yield %true : i1
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %p = mask(%b, %h, %t, %s) {
    %true = arith.constant true
    // expected-error @below {{the i32 value (0.5) must be an integer}}
    %x = value(0.5) : i32
    yield %true : i1
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %p = mask(%b, %h, %t, %s) {
    %true = arith.constant true
    // expected-error @below {{the i32 value (2147483648) must be from -2147483648 to 2147483647}}
    %x = value(pow2(31)) : i32
    yield %true : i1
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %p = mask(%b, %h, %t, %s) {
    %true = arith.constant true
    // expected-error @below {{the f32 value (1e+39) must be finite}}
    %x = value(1e39) : f32
    yield %true : i1
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %list: i32[1, 8, 4]) {
  %p = mask(%b, %h, %t, %s) {
    %true = arith.constant true
    // expected-error @below {{needs 2 indices for list, but has 1}}
    %x = contains %list[%b] %s count(%t)
    yield %true : i1
  }
  %o, %l = attend %q, %k, %k
  return out = %o
}

// RUN: sparse-attn-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{the program has format version 2, but this release reads only version 1}}
sparse_attn.program @p version 2 new_syntax inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

// expected-error @below {{format version 3}}
"sparse_attn.program"() <{sym_name = "p", version = 3, dims = [], params = [], inputs = [#sparse_attn.input<q: float[1, 8, 4, 16]>]}> ({
^bb0(%q: !sparse_attn.tensor):
  %o, %l = sparse_attn.attend %q, %q, %q
  sparse_attn.return out = %o
}) : () -> ()

// -----

// expected-error @below {{expected 'version' and the format's version}}
sparse_attn.program @p "No version." inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

// expected-error @below {{summary must be one line of UTF-8}}
sparse_attn.program @p version 1 "a\1B[2J" inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

// expected-error @below {{summary must be one line of UTF-8}}
sparse_attn.program @p version 1 "\FF" inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

// expected-error @below {{program name "a b" must be a letter and then}}
sparse_attn.program @"a b" version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

// expected-error @below {{parameter name "_sms" must be a letter}}
sparse_attn.program @p version 1 params(_sms: int) inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

// expected-error @below {{input name "0" must be a letter}}
sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %0: i32[1]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

// expected-error @below {{parameter name 'S' is already in use}}
sparse_attn.program @p version 1 dims(S) params(S: int) inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

// expected-error @below {{input name 'k' is already in use}}
sparse_attn.program @p version 1 params(k: int) inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  // expected-error @below {{output name 'q' is already in use}}
  return q = %o
}

// -----

// expected-error @below {{a parameter's type must be int or real, but is f32}}
sparse_attn.program @p version 1 params(x: f32) inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

// expected-error @below {{an input's type must be float, f32, i32, i64, bool, e4m3, i8 or u8, but is bf16}}
sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: bf16[1]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

// expected-error @below {{input 'x' must have 1 to 8 axes, but has 0}}
sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: f32[]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

// expected-error @below {{dimension 'X' must be a whole axis of some input}}
sparse_attn.program @p version 1 dims(X) inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: f32[X + 1]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

// expected-error @below {{dimension 'X' must be an integer}}
"sparse_attn.program"() <{sym_name = "p", version = 1, dims = [#sparse_attn.symbol<X: real>], params = [], inputs = [#sparse_attn.input<q: float[1, 8, 4, 16]>]}> ({
^bb0(%q: !sparse_attn.tensor):
  %o, %l = sparse_attn.attend %q, %q, %q
  sparse_attn.return out = %o
}) : () -> ()

// -----

// expected-error @below {{body must take one tensor for each of the 1 inputs}}
"sparse_attn.program"() <{sym_name = "p", version = 1, dims = [], params = [], inputs = [#sparse_attn.input<q: float[1, 8, 4, 16]>]}> ({
^bb0(%q: !sparse_attn.tensor, %x: i32):
  %o, %l = sparse_attn.attend %q, %q, %q
  sparse_attn.return out = %o
}) : () -> ()

// -----

// expected-error @below {{the default of a uses 'b', which is no dimension or parameter declared before it}}
sparse_attn.program @p version 1 params(a: int = b, b: int) inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

// expected-error @below {{the default of a (0.5) must be an integer, but is real}}
sparse_attn.program @p version 1 params(a: int = 0.5) inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

// expected-error @below {{'3 / 2' is not an exact division}}
sparse_attn.program @p version 1 params(a: int = 3 / 2) inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

// expected-error @below {{'mod(a, 2)' needs integers, but has a real operand}}
sparse_attn.program @p version 1 params(a: real, b: real = mod(a, 2)) inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

// expected-error @below {{unknown function 'ceil'}}
sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: f32[ceil(2)]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

// expected-error @below {{axis 1 of x (-1) must not be negative}}
sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16], %x: f32[1, -1]) {
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  // expected-error @below {{cannot stand in a program's body}}
  %c = arith.constant 1 : i32
  %o, %l = attend %q, %k, %k
  return out = %o
}

// -----

// expected-error @below {{must end with 'return'}}
sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  // expected-error @below {{expected an output's name}}
  return %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  // expected-error @below {{output "out" must be computed, but is an input}}
  return out = %q
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  // expected-error @below {{output "b" is already returned under another name}}
  return a = %o, b = %o
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  %o, %l = attend %q, %k, %k
  // expected-error @below {{needs one or more outputs with a name each, but has 1 outputs and 0 names}}
  "sparse_attn.return"(%o) <{names = []}> : (!sparse_attn.tensor) -> ()
}

// -----

sparse_attn.program @p version 1 inputs(%q: float[1, 8, 4, 16], %k: float[1, 8, 2, 16]) {
  // expected-error @below {{uses a value before it is defined}}
  %o, %l = attend %o, %k, %k
  return out = %o
}

// -----

// expected-error @below {{the float type must be bf16, f16 or f32, but is "i32"}}
module attributes {test.a = #sparse_attn.specialization<arch = "sm_80", dtype = "i32", symbols = {}, buckets = {}, alignment = {}>} {}

// -----

// expected-error @below {{symbol "H" must be an i64 or a float}}
module attributes {test.a = #sparse_attn.specialization<arch = "sm_80", dtype = "f16", symbols = {H = "4"}, buckets = {}, alignment = {}>} {}

// -----

// expected-error @below {{bucket "b" must be an i64}}
module attributes {test.a = #sparse_attn.specialization<arch = "sm_80", dtype = "f16", symbols = {}, buckets = {b}, alignment = {}>} {}

// -----

// expected-error @below {{the alignment of "q" must be strided, contiguous or vectorised}}
module attributes {test.a = #sparse_attn.specialization<arch = "sm_80", dtype = "f16", symbols = {}, buckets = {}, alignment = {q = 1}>} {}

// -----

// expected-error @below {{the image is too narrow}}
sparse_attn.program @p version 1 inputs(%q: float[1, 8, 16]) requires(2 > 3, "the image is too narrow") {
  %o = rms_norm %q eps(0)
  return out = %o
}

// -----

// expected-error @below {{a requirement uses 'w', which is no dimension or parameter}}
sparse_attn.program @p version 1 inputs(%q: float[1, 8, 16]) requires(w > 3, "too narrow") {
  %o = rms_norm %q eps(0)
  return out = %o
}

// -----

// expected-error @below {{expected a comparison: ==, <, <=, > or >=}}
sparse_attn.program @p version 1 inputs(%q: float[1, 8, 16]) requires(1 = 1, "odd") {
}

// -----

// expected-error @below {{message of 'requires' must be one line of UTF-8}}
sparse_attn.program @p version 1 inputs(%q: float[1, 8, 16]) requires(1 == 1, "two\nlines") {
  %o = rms_norm %q eps(0)
  return out = %o
}

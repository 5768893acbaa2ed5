// Scalar operations whose C++ operator is missing or undefined for some operands.
template <typename T> DEVICE T *at(T *registers, int32_t index) { return registers + index; }

DEVICE uint32_t to_unsigned(int32_t a) { return (uint32_t)a; }
DEVICE uint64_t to_unsigned(int64_t a) { return (uint64_t)a; }
template <typename T> DEVICE T wrapping_add(T a, T b) { return (T)(to_unsigned(a) + to_unsigned(b)); }
template <typename T> DEVICE T wrapping_sub(T a, T b) { return (T)(to_unsigned(a) - to_unsigned(b)); }
template <typename T> DEVICE T wrapping_mul(T a, T b) { return (T)(to_unsigned(a) * to_unsigned(b)); }
template <typename T> DEVICE T minimum(T a, T b) { return a < b ? a : b; }
template <typename T> DEVICE T maximum(T a, T b) { return a < b ? b : a; }
template <typename T> DEVICE T unsigned_minimum(T a, T b) { return to_unsigned(a) < to_unsigned(b) ? a : b; }
template <typename T> DEVICE T unsigned_maximum(T a, T b) { return to_unsigned(a) < to_unsigned(b) ? b : a; }
DEVICE float minimum_or_nan(float a, float b) { return a != a || b != b ? a + b : fminf(a, b); }
template <typename T> DEVICE T absolute(T a) { return a < 0 ? wrapping_sub((T)0, a) : a; }

// Division by zero gives 0, and so does its remainder.
template <typename T> DEVICE T quotient(T a, T b) {
  bool special = b == 0 || b == -1;
  return wrapping_mul((T)(a / (special ? 1 : b)), special ? b : 1);
}
template <typename T> DEVICE T modulo(T a, T b) { return a % (b == 0 || b == -1 ? 1 : b); }
template <typename T> DEVICE T floor_quotient(T a, T b) {
  return quotient(a, b) - (modulo(a, b) != 0 && (a < 0) != (b < 0));
}
template <typename T> DEVICE T ceil_quotient(T a, T b) {
  return quotient(a, b) + (modulo(a, b) != 0 && (a < 0) == (b < 0));
}
template <typename T> DEVICE T unsigned_quotient(T a, T b) {
  return b == 0 ? 0 : (T)(to_unsigned(a) / to_unsigned(b));
}
template <typename T> DEVICE T unsigned_modulo(T a, T b) {
  return b == 0 ? 0 : (T)(to_unsigned(a) % to_unsigned(b));
}

// A shift counts modulo the width.
template <typename T> DEVICE T shift_left(T a, T b) { return (T)(to_unsigned(a) << (b & (8 * sizeof(T) - 1))); }
template <typename T> DEVICE T shift_right(T a, T b) { return a >> (b & (8 * sizeof(T) - 1)); }
template <typename T> DEVICE T unsigned_shift_right(T a, T b) {
  return (T)(to_unsigned(a) >> (b & (8 * sizeof(T) - 1)));
}

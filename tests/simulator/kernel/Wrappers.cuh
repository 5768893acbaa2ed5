// The simulator's Types.cuh, Common.cuh and Hopper.cuh. It follows Instructions.h in the header
// that is forced into every kernel. A wrapper that is pure arithmetic is written out here; any
// other takes a last parameter HERE and calls the engine.
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
struct bf16;
struct f16;
struct e4m3;
struct alignas(64) TensorMap {
  char bytes[128];
};
enum CachePolicy { evict_normal, evict_first, evict_last };

#define DEVICE inline __attribute__((always_inline))
#define KERNEL(threads, blocks) extern "C" __attribute__((visibility("default")))
#define ARGUMENTS(Struct) const Struct &

extern "C" {
float fmaf(float, float, float), fmaxf(float, float), fminf(float, float), powf(float, float);
float fabsf(float), floorf(float), ceilf(float), expf(float), exp2f(float), logf(float);
float log2f(float), tanhf(float), sinf(float), cosf(float), erff(float);
// Set before each launch.
__attribute__((visibility("default"))) sparse_attn::simulator::Instructions *sparse_attn_engine;
}

namespace sim {
using namespace sparse_attn::simulator;
enum class Line : int {};
DEVICE Instructions &at(Line line) {
  sparse_attn_engine->line = int(line);
  return *sparse_attn_engine;
}
template <typename T>
struct Format;
template <>
struct Format<bf16> {
  static constexpr Half half = Half::BF16;
};
template <>
struct Format<f16> {
  static constexpr Half half = Half::F16;
};
template <>
struct Format<e4m3> {
  static constexpr Half half = Half::E4M3;
};
DEVICE float flush(float x) { return fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }
struct CheckSite {
  const char *file;
  Line line;
};
} // namespace sim
#define HERE sim::Line line = sim::Line(__builtin_LINE())

// The host compiler's checks call these, so that neither fault becomes a signal.
extern "C" void __ubsan_handle_divrem_overflow(void *site, void *, void *) {
  sim::at(((sim::CheckSite *)site)->line).trap("integer division by zero");
}
extern "C" void __ubsan_handle_out_of_bounds(void *site, void *) {
  sim::at(((sim::CheckSite *)site)->line).trap("an index is outside its array of registers");
}

DEVICE int32_t thread_id() { return sparse_attn_engine->threadId(); }
DEVICE int32_t fresh_thread_id() { return thread_id(); }
DEVICE int64_t opaque(int64_t address) { return address; }
DEVICE void end_block(int32_t) {}
DEVICE int32_t block_id() { return sparse_attn_engine->blockId(); }
DEVICE int32_t block_count() { return sparse_attn_engine->blockCount(); }
DEVICE int32_t shared_base() { return sparse_attn_engine->sharedBase(); }

template <typename T>
DEVICE T shuffle(T value, int32_t lane, HERE) {
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  bits = sim::at(line).shuffle(bits, lane);
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}
template <typename T>
DEVICE T shuffle_xor(T value, int32_t mask, HERE) {
  return shuffle(value, thread_id() ^ mask, line);
}
DEVICE int32_t lane_bits(bool vote, HERE) { return sim::at(line).ballot(vote); }
DEVICE bool any_lane(bool vote, HERE) { return lane_bits(vote, line) != 0; }
template <typename T>
DEVICE T scan_lanes(T value, HERE) {
  return T(sim::at(line).sumLanes(value, thread_id() % 32 + 1));
}
DEVICE int32_t sum_lanes(int32_t value, HERE) { return int32_t(sim::at(line).sumLanes(value, 32)); }
DEVICE int32_t max_lanes(int32_t value, HERE) {
  for (int32_t mask = 1; mask < 32; mask *= 2) {
    int32_t other = shuffle_xor(value, mask, line);
    value = other > value ? other : value;
  }
  return value;
}
DEVICE void sync_warp(HERE) { sim::at(line).syncWarp(); }
DEVICE void bar_sync(int32_t id, int32_t threads, HERE) {
  sim::at(line).namedBarrier(id, threads, true);
}
DEVICE void bar_arrive(int32_t id, int32_t threads, HERE) {
  sim::at(line).namedBarrier(id, threads, false);
}

template <int Bytes>
DEVICE int32_t ld_global(int64_t address, bool ok, int32_t otherwise, HERE) {
  static_assert(Bytes == 1 || Bytes == 2 || Bytes == 4);
  if (!ok)
    return otherwise;
  int32_t value = 0;
  sim::at(line).loadGlobal(&value, address, Bytes);
  return value;
}
DEVICE void ld_global_quad(float *to, int64_t address, HERE) {
  sim::at(line).loadGlobal(to, address, 16);
}
template <int Bytes>
DEVICE void st_global(int64_t address, bool ok, int32_t value, HERE) {
  static_assert(Bytes == 1 || Bytes == 2 || Bytes == 4);
  if (ok)
    sim::at(line).storeGlobal(address, &value, Bytes);
}
DEVICE void st_global_16(int64_t address, bool ok, const int32_t *words, HERE) {
  if (ok)
    sim::at(line).storeGlobal(address, words, 16);
}
template <int Count>
DEVICE void ld_global_words(int32_t *to, int64_t address, bool ok, HERE) {
  static_assert(Count == 1 || Count == 2 || Count == 4);
  __builtin_memset(to, 0, 4 * Count);
  if (ok)
    sim::at(line).loadGlobal(to, address, 4 * Count);
}
template <int Count>
DEVICE void st_global_words(int64_t address, bool ok, const int32_t *words, HERE) {
  static_assert(Count == 1 || Count == 2 || Count == 4);
  if (ok)
    sim::at(line).storeGlobal(address, words, 4 * Count);
}
DEVICE int32_t atomic_add(int64_t address, int32_t value, HERE) {
  return sim::at(line).atomicAdd(address, value);
}
DEVICE void red_global(int64_t address, bool ok, float value, HERE) {
  if (ok)
    sim::at(line).addFloats(address, &value, 1);
}
DEVICE void red_global_quad(int64_t address, bool ok, float a, float b, float c, float d, HERE) {
  const float terms[] = {a, b, c, d};
  if (ok)
    sim::at(line).addFloats(address, terms, 4);
}
// The simulator runs one thread at a time.
DEVICE void red_global_max(int64_t address, bool ok, int32_t value, HERE) {
  if (!ok)
    return;
  uint32_t word;
  sim::at(line).loadGlobal(&word, address, 4);
  word = word < uint32_t(value) ? value : word;
  sim::at(line).storeGlobal(address, &word, 4);
}
DEVICE void red_global_rounded(int64_t address, bool ok, float value, HERE) {
  if (!ok || !(__builtin_fabsf(value) < 0x1p31f))
    return;
  uint64_t sum;
  sim::at(line).loadGlobal(&sum, address, 8);
  sum += int64_t(__builtin_rintf(value));
  sim::at(line).storeGlobal(address, &sum, 8);
}
DEVICE void red_global_or(int64_t address, bool ok, int32_t bits, HERE) {
  if (!ok)
    return;
  int32_t word;
  sim::at(line).loadGlobal(&word, address, 4);
  word |= bits;
  sim::at(line).storeGlobal(address, &word, 4);
}
DEVICE void prefetch_l2(int64_t, bool) {}

DEVICE int32_t ld_shared(int32_t address, HERE) {
  int32_t value;
  sim::at(line).loadShared(&value, address, 4);
  return value;
}
template <int Count>
DEVICE void ld_shared_floats(float *to, int32_t address, HERE) {
  static_assert(Count == 2 || Count == 4);
  sim::at(line).loadShared(to, address, 4 * Count);
}
template <int Bytes>
DEVICE void st_shared(int32_t address, int32_t value, HERE) {
  static_assert(Bytes == 2 || Bytes == 4);
  sim::at(line).storeShared(address, &value, Bytes);
}
DEVICE void st_shared_pair(int32_t address, const float *from, HERE) {
  sim::at(line).storeShared(address, from, 8);
}
DEVICE void ld_shared_quad(int32_t *to, int32_t address, HERE) {
  sim::at(line).loadShared(to, address, 16);
}
DEVICE void st_shared_word(int32_t address, bool ok, int32_t value, HERE) {
  if (ok)
    sim::at(line).storeShared(address, &value, 4);
}
DEVICE void st_shared_quad(int32_t address, bool ok, int32_t a, int32_t b, int32_t c, int32_t d,
                           HERE) {
  const int32_t words[] = {a, b, c, d};
  if (ok)
    sim::at(line).storeShared(address, words, 16);
}
DEVICE int32_t atom_shared(int32_t address, bool ok, int32_t value, HERE) {
  return ok ? sim::at(line).addShared(address, value) : 0;
}
DEVICE void red_shared(int32_t address, bool ok, int32_t value, HERE) {
  atom_shared(address, ok, value, line);
}
template <bool Transposed>
DEVICE void ldmatrix(int32_t *to, int32_t address, HERE) {
  sim::at(line).ldmatrix(to, address, Transposed);
}

template <CachePolicy Policy>
DEVICE uint64_t cache_policy() {
  return Policy;
}
template <CachePolicy>
DEVICE void cp_async(int32_t to, int64_t from, bool ok, HERE) {
  sim::at(line).cpAsync(to, from, ok);
}
DEVICE void cp_async_wait_all(HERE) { sim::at(line).cpAsyncWaitAll(); }

template <typename T>
DEVICE void mma_sync(float *d, const int32_t *a, const int32_t *b, HERE) {
  static_assert(sim::Format<T>::half != sim::Half::E4M3);
  sim::at(line).mmaSync(sim::Format<T>::half, d, a, b);
}

DEVICE float as_float(int32_t bits) { return __builtin_bit_cast(float, bits); }
DEVICE int32_t as_int(float value) { return __builtin_bit_cast(int32_t, value); }
template <typename T>
DEVICE int32_t pack(float low, float high) {
  return sparse_attn_engine->pack(sim::Format<T>::half, low, high);
}
template <typename T>
DEVICE float widen(int32_t bits) {
  return sparse_attn_engine->widen(sim::Format<T>::half, bits);
}
DEVICE int32_t permute_bytes(int32_t word, int32_t selector) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const int digit = selector >> 4 * i & 15;
    const int32_t byte = int8_t(uint64_t(uint32_t(word)) >> 8 * (digit & 7));
    result |= uint32_t((digit & 8 ? byte >> 7 : byte) & 0xff) << 8 * i;
  }
  return int32_t(result);
}
DEVICE int32_t fma_bf16_pairs(int32_t a, int32_t b, int32_t addend) {
  auto half = [&](int shift) {
    auto of = [&](int32_t bits) { return as_float(int32_t(uint32_t(bits) >> shift << 16)); };
    return fmaf(of(a), of(b), of(addend));
  };
  return pack<bf16>(half(0), half(16));
}
DEVICE int32_t float_to_int(float value) {
  if (value != value)
    return 0;
  return value >= 0x1p31f ? 0x7fffffff : (int32_t)fmaxf(value, -0x1p31f);
}
DEVICE float maximum_or_nan(float a, float b) { return a != a || b != b ? a + b : __builtin_fmaxf(a, b); }
DEVICE int32_t count_bits(int32_t value) { return __builtin_popcount(value); }

DEVICE float ex2(float x) { return sim::flush(exp2f(x)); }
DEVICE float lg2(float x) { return log2f(sim::flush(x)); }
DEVICE float rcp(float x) { return sim::flush(1 / sim::flush(x)); }
DEVICE float divide(float a, float b) { return a / b; }
DEVICE float square_root(float x) { return __builtin_sqrtf(x); }

#ifdef SPARSE_ATTN_SIMULATE_HOPPER
template <int Count>
DEVICE void grow_registers(HERE) {
  sim::at(line).setRegisters(Count, true);
}
template <int Count>
DEVICE void shrink_registers(HERE) {
  sim::at(line).setRegisters(Count, false);
}
DEVICE bool elect_one(HERE) { return sim::at(line).electOne(); }

DEVICE void release_next_kernel() {}
DEVICE void await_previous_kernel() {}

DEVICE void mbar_init(int32_t barrier, int32_t count, HERE) {
  sim::at(line).mbarInit(barrier, count);
}
DEVICE void mbar_arrive(int32_t barrier, int32_t count, HERE) {
  sim::at(line).mbarArrive(barrier, count);
}
DEVICE void mbar_arrive_warp(int32_t barrier, int32_t count, HERE) {
  sim::at(line).mbarArriveWarp(barrier, count);
}
DEVICE void mbar_expect(int32_t barrier, int32_t bytes, HERE) {
  sim::at(line).mbarExpect(barrier, bytes);
}
DEVICE void mbar_wait(int32_t barrier, int32_t parity, HERE) {
  sim::at(line).mbarWait(barrier, parity);
}
DEVICE void cp_async_arrive(int32_t barrier, HERE) { sim::at(line).cpAsyncArrive(barrier); }
DEVICE void fence_async_proxy(HERE) { sim::at(line).fenceAsyncProxy(); }
DEVICE void stmatrix(int32_t address, const int32_t *from, HERE) {
  sim::at(line).stmatrix(address, from);
}

template <CachePolicy>
DEVICE void tma_load(int32_t to, const TensorMap &map, int32_t barrier, int32_t c0, int32_t c1,
                     int32_t c2, HERE) {
  const int32_t corner[] = {c0, c1, c2};
  sim::at(line).tmaLoad(to, &map, barrier, corner, 3);
}
template <CachePolicy>
DEVICE void tma_load(int32_t to, const TensorMap &map, int32_t barrier, int32_t c0, int32_t c1,
                     int32_t c2, int32_t c3, HERE) {
  const int32_t corner[] = {c0, c1, c2, c3};
  sim::at(line).tmaLoad(to, &map, barrier, corner, 4);
}
template <CachePolicy Policy>
DEVICE void tma_load(int32_t to, const TensorMap &map, int32_t barrier, int32_t c0, int32_t c1,
                     int32_t c2, int32_t c3, int32_t c4, HERE) {
  const int32_t corner[] = {c0, c1, c2, c3, c4};
  sim::at(line).tmaLoad(to, &map, barrier, corner, 5);
}
DEVICE void tma_store(int32_t from, const TensorMap &map, int32_t c0, int32_t c1, int32_t c2,
                      int32_t c3, HERE) {
  const int32_t corner[] = {c0, c1, c2, c3};
  sim::at(line).tmaStore(from, &map, corner, 4);
}
DEVICE void tma_store(int32_t from, const TensorMap &map, int32_t c0, int32_t c1, int32_t c2,
                      int32_t c3, int32_t c4, HERE) {
  const int32_t corner[] = {c0, c1, c2, c3, c4};
  sim::at(line).tmaStore(from, &map, corner, 5);
}
DEVICE void tma_store_commit(HERE) { sim::at(line).tmaStoreCommit(); }
DEVICE void tma_store_wait(HERE) { sim::at(line).tmaStoreWait(); }

DEVICE void wgmma_fence(HERE) { sim::at(line).wgmmaFence(); }
DEVICE void wgmma_commit(HERE) { sim::at(line).wgmmaCommit(); }
template <int Pending>
DEVICE void wgmma_wait(HERE) {
  sim::at(line).wgmmaWait(Pending);
}
template <int Count>
DEVICE void pin(float (&)[Count]) {}
template <int Count>
DEVICE void pin(int32_t (&)[Count]) {}
DEVICE int64_t descriptor(int32_t low, int32_t high) {
  return (uint64_t)(uint32_t)high << 32 | (uint32_t)low;
}
template <typename T, int N, bool Transposed>
DEVICE void wgmma_shared(float *d, int64_t a, int64_t b, bool add, HERE) {
  static_assert(N >= 8 && N <= 256 && N % 8 == 0);
  static_assert(sim::Format<T>::half != sim::Half::E4M3 || !Transposed);
  sim::at(line).wgmma({sim::Format<T>::half, N, Transposed, add, d, nullptr, a, b});
}
template <typename T, int N, bool Transposed>
DEVICE void wgmma_crossed(float *d, int64_t a, int64_t b, bool add, HERE) {
  static_assert(N >= 8 && N <= 256 && N % 8 == 0);
  static_assert(sim::Format<T>::half != sim::Half::E4M3);
  sim::at(line).wgmma({sim::Format<T>::half, N, Transposed, add, d, nullptr, a, b, true});
}
template <typename T, int N, bool Transposed>
DEVICE void wgmma_registers(float *d, const int32_t *a, int64_t b, bool add, HERE) {
  static_assert(N >= 8 && N <= 256 && N % 8 == 0);
  static_assert(sim::Format<T>::half != sim::Half::E4M3);
  sim::at(line).wgmma({sim::Format<T>::half, N, Transposed, add, d, a, 0, b});
}
#endif
#undef HERE

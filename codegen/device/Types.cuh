// Types. Global addresses are 64-bit integers, and shared addresses are 32-bit integers.
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned uint32_t;
typedef unsigned long uint64_t;
struct bf16;
struct f16;
struct e4m3;
struct alignas(64) TensorMap {
  char bytes[128];
};
enum CachePolicy { evict_normal, evict_first, evict_last };

#define DEVICE __device__ __forceinline__
#define KERNEL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks)
#define ARGUMENTS(Struct) const __grid_constant__ Struct

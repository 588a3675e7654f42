// All that differs between the vendors' languages. No kernel includes a header of theirs.

typedef unsigned char u8;
typedef signed char i8;
typedef unsigned short u16;
typedef short i16;
typedef unsigned u32;
typedef int i32;
typedef unsigned long long u64;
typedef long long i64;
typedef float f32;
typedef double f64;

#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

#ifdef __AMDGCN__
#define KERNEL(threads, resident) \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(threads, threads))) void
#define DEVICE inline __attribute__((device, always_inline))
#define CONSTEXPR __attribute__((host, device)) constexpr
#define SHARED __attribute__((shared))
#else
// `resident` workgroups must fit in the registers of one multiprocessor.
#define KERNEL(threads, resident) extern "C" __global__ void __launch_bounds__(threads, resident)
#define DEVICE __device__ __forceinline__
#define CONSTEXPR __host__ __device__ constexpr
#define SHARED __shared__
#endif

namespace hw {

template <class To, class From> DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From), "a bit cast keeps the size");
  union { From from; To to; } both{from};
  return both.to;
}

struct alignas(16) Bytes16 { u32 word[4]; };

#ifdef __AMDGCN__

// CDNA is `__GFX9__`, and RDNA is `__GFX11__` or `__GFX12__`. The clock ticks at 100 MHz, or at 25 on gfx90a.
#ifdef __gfx90a__
constexpr u64 TICK = 40;
#else
constexpr u64 TICK = 10;
#endif
#ifdef __GFX9__
constexpr int WAVE = 64;
DEVICE u64 nanoseconds() { return __builtin_amdgcn_s_memrealtime() * TICK; }
#else
constexpr int WAVE = 32;
constexpr u32 GET_REAL_TIME = 0x83;
DEVICE u64 nanoseconds() { return __builtin_amdgcn_s_sendmsg_rtnl(GET_REAL_TIME) * TICK; }
#endif

DEVICE u32 thread_id() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE u32 block_id() { return __builtin_amdgcn_workgroup_id_x(); }
DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
// Orders only shared memory, and so leaves loads from global memory in flight.
DEVICE void shared_barrier() {
#if __clang_major__ >= 19
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
#else
  barrier();
#endif
}
DEVICE u32 read_lane(u32 word, u32 lane) { return __builtin_amdgcn_ds_bpermute(lane * 4, word); }

// Kernels run one after another here.
DEVICE void admit_next_kernel() {}
DEVICE void await_previous_kernel() {}

template <int BYTES = 16> DEVICE void start_copy(void* shared, const void* global, bool valid) {
  // Clang would take a struct through scratch memory.
  typedef u32 Words __attribute__((ext_vector_type(BYTES / 4)));
  *(Words*)shared = valid ? *(const Words*)global : Words{};
}
DEVICE void group_copies() {}
template <int PENDING> DEVICE void await_copies() {}

DEVICE f32 f16_to_f32(u16 bits) { return __builtin_bit_cast(_Float16, bits); }
DEVICE u16 f32_to_f16(f32 x) { return __builtin_bit_cast(u16, (_Float16)x); }
DEVICE u32 pair_to_f16(f32 low, f32 high) { return f32_to_f16(low) | (u32)f32_to_f16(high) << 16; }

DEVICE f32 fast_exp2(f32 x) { return __builtin_amdgcn_exp2f(x); }
DEVICE f32 fast_reciprocal(f32 x) { return __builtin_amdgcn_rcpf(x); }
DEVICE f32 reciprocal_root(f32 x) { return 1 / __builtin_sqrtf(x); }
#if __has_builtin(__builtin_elementwise_minimum)
DEVICE f32 min(f32 a, f32 b) { return __builtin_elementwise_minimum(a, b); }
DEVICE f32 max(f32 a, f32 b) { return __builtin_elementwise_maximum(a, b); }
#else
DEVICE f32 min(f32 a, f32 b) { return __builtin_isunordered(a, b) ? a + b : __builtin_fminf(a, b); }
DEVICE f32 max(f32 a, f32 b) { return __builtin_isunordered(a, b) ? a + b : __builtin_fmaxf(a, b); }
#endif
#define BUILTIN(name) __builtin_##name

#else

constexpr int WAVE = 32;

DEVICE u32 thread_id() { return threadIdx.x; }
DEVICE u32 block_id() { return blockIdx.x; }
DEVICE void barrier() { __syncthreads(); }
DEVICE void shared_barrier() { __syncthreads(); }
DEVICE u32 read_lane(u32 word, u32 lane) { return __shfl_sync(~0u, word, lane); }
DEVICE u64 nanoseconds() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// Before Hopper these are comments, which the runtime makes instructions if the GPU is a later one.
#if __CUDA_ARCH__ >= 900
#define DEPENDENCY "griddepcontrol."
#else
#define DEPENDENCY "//griddepcontrol."
#endif
DEVICE void admit_next_kernel() { asm volatile(DEPENDENCY "launch_dependents;"); }
DEVICE void await_previous_kernel() { asm volatile(DEPENDENCY "wait;" ::: "memory"); }

DEVICE u32 shared_address(const void* at) { return (u32)__cvta_generic_to_shared(at); }

#if __CUDA_ARCH__ >= 800
// Starts to copy 4, 8 or 16 bytes, or to write zeros in their place.
template <int BYTES = 16> DEVICE void start_copy(void* shared, const void* global, bool valid) {
#define COPY(cache)                                               \
  asm volatile("cp.async." cache ".shared.global [%0], [%1], %2, %3;" \
               :: "r"(shared_address(shared)), "l"(global), "n"(BYTES), "r"(valid ? BYTES : 0) : "memory")
  if constexpr (BYTES == 16) COPY("cg");
  else COPY("ca");
#undef COPY
}
DEVICE void group_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for all of this thread's groups of copies but the last `PENDING`.
template <int PENDING> DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
}
#else
template <int BYTES = 16> DEVICE void start_copy(void* shared, const void* global, bool valid) {
  struct alignas(BYTES) Words { u32 word[BYTES / 4]; };
  *(Words*)shared = valid ? *(const Words*)global : Words{};
}
DEVICE void group_copies() {}
template <int PENDING> DEVICE void await_copies() {}
#endif

#define INSTRUCTION(Result, constraint, text, ...)     \
  Result result;                                       \
  asm(text : constraint(result) : __VA_ARGS__);        \
  return result;

DEVICE f32 f16_to_f32(u16 bits) { INSTRUCTION(f32, "=f", "cvt.f32.f16 %0, %1;", "h"(bits)) }
DEVICE u16 f32_to_f16(f32 x) { INSTRUCTION(u16, "=h", "cvt.rn.f16.f32 %0, %1;", "f"(x)) }

DEVICE f32 fast_exp2(f32 x) { INSTRUCTION(f32, "=f", "ex2.approx.ftz.f32 %0, %1;", "f"(x)) }
DEVICE f32 fast_reciprocal(f32 x) { INSTRUCTION(f32, "=f", "rcp.approx.ftz.f32 %0, %1;", "f"(x)) }
DEVICE f32 reciprocal_root(f32 x) { INSTRUCTION(f32, "=f", "rsqrt.approx.f32 %0, %1;", "f"(x)) }
#if __CUDA_ARCH__ >= 800
DEVICE u32 pair_to_f16(f32 low, f32 high) {
  INSTRUCTION(u32, "=r", "cvt.rn.f16x2.f32 %0, %1, %2;", "f"(high), "f"(low))
}
DEVICE f32 min(f32 a, f32 b) { INSTRUCTION(f32, "=f", "min.NaN.f32 %0, %1, %2;", "f"(a), "f"(b)) }
DEVICE f32 max(f32 a, f32 b) { INSTRUCTION(f32, "=f", "max.NaN.f32 %0, %1, %2;", "f"(a), "f"(b)) }
#else
DEVICE u32 pair_to_f16(f32 low, f32 high) { return f32_to_f16(low) | (u32)f32_to_f16(high) << 16; }
DEVICE f32 min(f32 a, f32 b) { return a != a || b != b ? a + b : ::fminf(a, b); }
DEVICE f32 max(f32 a, f32 b) { return a != a || b != b ? a + b : ::fmaxf(a, b); }
#endif
#define BUILTIN(name) ::name

#endif

// Each of these is exact, and needs no library on either vendor's hardware.
#define EXACT(ours, theirs)                                  \
  DEVICE f32 ours(f32 x) { return BUILTIN(theirs##f)(x); }   \
  DEVICE f64 ours(f64 x) { return BUILTIN(theirs)(x); }
EXACT(abs, fabs)
EXACT(floor, floor)
EXACT(ceil, ceil)
EXACT(round, rint)
EXACT(sqrt, sqrt)
DEVICE f32 fma(f32 a, f32 b, f32 c) { return BUILTIN(fmaf)(a, b, c); }
DEVICE f64 fma(f64 a, f64 b, f64 c) { return BUILTIN(fma)(a, b, c); }

DEVICE u32 lane_id() { return thread_id() % WAVE; }

// Where a kernel's work starts. Kernels overlap, so before this it may only read constants.
// Every workgroup must get here, or a later kernel could overtake an earlier one.
// One that is `BESIDE_EARLIER` needs nothing from those that still run, and waits only to be timed.
// Unless it `ADMITS` the next kernel, that starts when this one's workgroups end.
template <bool ADMITS = true> DEVICE void begin(u64* stamp) {
#ifdef BESIDE_EARLIER
  if (stamp) await_previous_kernel();
#else
  await_previous_kernel();
#endif
  if (ADMITS) admit_next_kernel();
  if (stamp && block_id() == 0 && thread_id() == 0) *stamp = nanoseconds();
}

// The same for a kernel so short that the next must start before it does, to be ready in time.
// Those that run beside a kernel rely on its wait.
DEVICE void begin_briefly(u64* stamp) {
#ifndef BESIDE_LATER
  admit_next_kernel();
#endif
  begin(stamp);
}

}  // namespace hw

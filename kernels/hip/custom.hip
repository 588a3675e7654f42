// What a custom operator's kernel can use besides `hw`: the usual names of HIP, with no header.

#ifdef __AMDGCN__
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ SHARED
#define __forceinline__ inline __attribute__((always_inline))

namespace hw::user {

template <int WHICH> struct Position {
  DEVICE operator u32() const { return WHICH == 0 ? thread_id() : block_id(); }
};
template <class X, u32 OTHERS> struct Triple {
  X x;
  u32 y = OTHERS, z = OTHERS;
};

constexpr Triple<Position<0>, 0> threadIdx{};
constexpr Triple<Position<1>, 0> blockIdx{};
constexpr Triple<u32, 1> blockDim{CUSTOM_THREADS}, gridDim{CUSTOM_BLOCKS};
constexpr int warpSize = WAVE;

DEVICE void __syncthreads() { barrier(); }
template <class T, class U> DEVICE T atomicAdd(T* sum, U term) {
  return __hip_atomic_fetch_add(sum, (T)term, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

#define SINGLE(theirs, ours) DEVICE f32 theirs(f32 x) { return ours(x); }
SINGLE(fabsf, abs) SINGLE(floorf, floor) SINGLE(ceilf, ceil) SINGLE(rintf, round)
SINGLE(sqrtf, sqrt) SINGLE(expf, exp) SINGLE(logf, log) SINGLE(sinf, sin) SINGLE(cosf, cos)
SINGLE(tanhf, tanh) SINGLE(erff, erf)
DEVICE f32 powf(f32 a, f32 b) { return pow(a, b); }
DEVICE f32 fmaf(f32 a, f32 b, f32 c) { return fma(a, b, c); }
DEVICE f32 fminf(f32 a, f32 b) { return __builtin_fminf(a, b); }
DEVICE f32 fmaxf(f32 a, f32 b) { return __builtin_fmaxf(a, b); }

}  // namespace hw::user
#endif

// Quantised numbers, and the instructions that convert several numbers into one word.

namespace hw {

template <class T> constexpr bool is_code = same<T, i8> || same<T, u8> || same<T, f8e4m3fn> || same<T, f8e5m2>;

// A place on a grid. As a code, it is the nearest one, or else the nearer end.
struct Units { f32 count; };

// A grid's step, or its reciprocal. It comes from the weights, so that equal layers share a kernel.
struct Step {
  f32 size;
  DEVICE Step(const f32* at) : size(*at) {}
};

template <int ZERO> DEVICE Units units(f32 steps) { return {ZERO ? round(steps) + ZERO : steps}; }

template <class T> DEVICE T nearest(T, Units x) { return cast<T>(round(x.count)); }
template <u32 S, u32 F, u32 B, u32 LARGEST, Specials X> DEVICE auto nearest(SmallFloat<S, F, B, LARGEST, X> code, Units x) {
  code.bits = LARGEST;
  return code.encode(min(max(x.count, -code.decode()), code.decode()));
}

template <class To, class From> DEVICE To converted(From x) {
  if constexpr (same<From, Units>) return nearest(To{}, x);
  else return cast<To>(x);
}

template <class T> DEVICE u32 packed(f16, const T* x) { return pair_to_f16(x[0], x[1]); }

#ifdef __AMDGCN__

template <class To, class From> constexpr bool packs_at_once = same<To, f16>;

DEVICE u32 with_byte(u32 high, u32 bytes, int i) { return high | (bytes >> 8 * i & 0xff); }

#else

template <class To, class From> constexpr bool packs_at_once =
    same<To, f16> || (same<To, bf16> && __CUDA_ARCH__ >= 800) || (same<From, Units> && (!is_narrow<To> || __CUDA_ARCH__ >= 890));

// Each hexadecimal digit of `order` picks one of the eight bytes.
DEVICE u32 permuted(u32 low, u32 high, u32 order) { INSTRUCTION(u32, "=r", "prmt.b32 %0, %1, %2, %3;", "r"(low), "r"(high), "r"(order)) }

// Puts byte `i` of `bytes` at the low end of `high`.
DEVICE u32 with_byte(u32 high, u32 bytes, int i) { return permuted(bytes, high, 0x7650 + i); }

// `bits & mask | base`, which the compiler would make two instructions.
DEVICE u32 masked_into(u32 bits, u32 mask, u32 base) { INSTRUCTION(u32, "=r", "lop3.b32 %0, %1, %2, %3, 0xea;", "r"(bits), "r"(mask), "r"(base)) }

// Arithmetic on two `f16` in one word.
DEVICE u32 pair_add(u32 a, u32 b) { INSTRUCTION(u32, "=r", "add.rn.f16x2 %0, %1, %2;", "r"(a), "r"(b)) }
DEVICE u32 pair_subtract(u32 a, u32 b) { INSTRUCTION(u32, "=r", "sub.rn.f16x2 %0, %1, %2;", "r"(a), "r"(b)) }
DEVICE u32 pair_multiply(u32 a, u32 b) { INSTRUCTION(u32, "=r", "mul.rn.f16x2 %0, %1, %2;", "r"(a), "r"(b)) }
DEVICE u32 pair_fma(u32 a, u32 b, u32 c) { INSTRUCTION(u32, "=r", "fma.rn.f16x2 %0, %1, %2, %3;", "r"(a), "r"(b), "r"(c)) }

template <class T> DEVICE u32 packed(bf16, const T* x) {
  INSTRUCTION(u32, "=r", "cvt.rn.bf16x2.f32 %0, %1, %2;", "f"((f32)x[1]), "f"((f32)x[0]))
}

#define FOUR_UNITS "f"(x[0].count), "f"(x[1].count), "f"(x[2].count), "f"(x[3].count)
#define PACKED_INTEGERS(Code, name)                                                                       \
  DEVICE u32 packed(Code, const Units* x) {                                                               \
    INSTRUCTION(u32, "=r", "{ .reg .s32 a, b, c, d; .reg .u32 high; cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2;" \
                " cvt.rni.s32.f32 c, %3; cvt.rni.s32.f32 d, %4; cvt.pack.sat." name ".s32.b32 high, d, c, 0;"      \
                " cvt.pack.sat." name ".s32.b32 %0, b, a, high; }", FOUR_UNITS)                           \
  }
#define PACKED_FLOATS(Code, name)                                                                         \
  DEVICE u32 packed(Code, const Units* x) {                                                               \
    INSTRUCTION(u32, "=r", "{ .reg .b16 low, high; cvt.rn.satfinite." name "x2.f32 low, %2, %1;"          \
                " cvt.rn.satfinite." name "x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }", FOUR_UNITS)  \
  }
PACKED_INTEGERS(i8, "s8")
PACKED_INTEGERS(u8, "u8")

DEVICE i8 nearest(i8, Units x) { INSTRUCTION(i32, "=r", "cvt.rni.sat.s8.f32 %0, %1;", "f"(x.count)) }

#if __CUDA_ARCH__ >= 890
PACKED_FLOATS(f8e4m3fn, "e4m3")
PACKED_FLOATS(f8e5m2, "e5m2")

DEVICE f32 widen(f8e4m3fn x) {
  INSTRUCTION(f32, "=f", "{ .reg .b32 pair; .reg .f16 low, high; cvt.rn.f16x2.e4m3x2 pair, %1;"
              " mov.b32 {low, high}, pair; cvt.f32.f16 %0, low; }", "h"((u16)x.bits))
}
#endif

#endif

}  // namespace hw

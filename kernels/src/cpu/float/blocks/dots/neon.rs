//! AArch64, with or without the dot product.

use core::arch::aarch64::*;

use super::Dots;
use crate::cpu::isa::neon::Quad as Floats;
use crate::cpu::quantised::lanes::Lanes;
use crate::cpu::quantised::lanes::neon::Quad;

impl<const DOT: bool> Dots for Quad<DOT> {
    type Floats = Floats;
    type Words = int32x4_t;

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load(from: *const u8) -> int32x4_t {
        // SAFETY: the caller's promise.
        unsafe { <Self as Lanes>::load(from).0 }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load_signed(from: *const u8) -> Floats {
        // SAFETY: the caller's promise.
        Floats(unsafe { vcvtq_f32_s32(<Self as Lanes>::load_signed(from).0) })
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    fn dot<const BITS: usize>(sums: int32x4_t, codes: int32x4_t, x: int32x4_t) -> int32x4_t {
        Lanes::dot(Self(sums), Self(x), Self(codes)).0
    }

    arithmetic! {
        fn splat(word: i32) -> int32x4_t { vdupq_n_s32(word) }

        fn nibble(words: int32x4_t, bit: i32) -> Floats {
            Floats(vcvtq_f32_s32(vandq_s32(vshlq_s32(words, vdupq_n_s32(-bit)), vdupq_n_s32(15))))
        }

        fn byte(words: int32x4_t, bit: i32) -> Floats {
            Floats(vcvtq_f32_s32(vshrq_n_s32::<24>(vshlq_s32(words, vdupq_n_s32(24 - bit)))))
        }

        fn nibbles(words: int32x4_t) -> [int32x4_t; 2] {
            let bytes = vreinterpretq_u8_s32(words);
            let (low, high) = (vandq_u8(bytes, vdupq_n_u8(15)), vshrq_n_u8::<4>(bytes));
            [vreinterpretq_s32_u8(low), vreinterpretq_s32_u8(high)]
        }

        fn widen(nibbles: int32x4_t, high: int32x4_t, bits: i32) -> [int32x4_t; 2] {
            let lowest = vandq_s32(high, vdupq_n_s32(((1 << bits) - 1) * 0x0101_0101));
            [vorrq_s32(nibbles, vshlq_n_s32::<4>(lowest)), vshlq_s32(high, vdupq_n_s32(-bits))]
        }

        fn total<BITS>(sums: int32x4_t) -> Floats { Floats(vcvtq_f32_s32(sums)) }
    }
}

//! AVX2, and AVX-512 with VNNI. Both multiply unsigned bytes by signed ones.

use core::arch::asm;
use core::arch::x86_64::*;

use super::Dots;
use crate::cpu::isa::avx2::Ymm;
use crate::cpu::isa::avx512::Zmm;
use crate::cpu::quantised::lanes::vnni;

#[inline]
#[target_feature(enable = "avx2")]
fn opaque(mut words: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe {
        asm!("/* {} */", inout(ymm_reg) words, options(pure, nomem, nostack, preserves_flags))
    };
    words
}

impl Dots for Ymm {
    type Floats = Self;
    type Words = __m256i;

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load(from: *const u8) -> __m256i {
        // SAFETY: the caller's promise.
        unsafe { _mm256_loadu_si256(from.cast()) }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load_signed(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()))) })
    }

    arithmetic! {
        fn splat(word: i32) -> __m256i { _mm256_set1_epi32(word) }

        fn nibble(words: __m256i, bit: i32) -> Self {
            let low = _mm256_srlv_epi32(words, _mm256_set1_epi32(bit));
            Self(_mm256_cvtepi32_ps(_mm256_and_si256(low, _mm256_set1_epi32(15))))
        }

        fn byte(words: __m256i, bit: i32) -> Self {
            let high = _mm256_sllv_epi32(words, _mm256_set1_epi32(24 - bit));
            Self(_mm256_cvtepi32_ps(_mm256_srai_epi32::<24>(high)))
        }

        fn nibbles(words: __m256i) -> [__m256i; 2] {
            let mask = _mm256_set1_epi8(15);
            [_mm256_and_si256(words, mask), _mm256_and_si256(_mm256_srli_epi16::<4>(words), mask)]
        }

        fn widen(nibbles: __m256i, high: __m256i, bits: i32) -> [__m256i; 2] {
            let lowest = _mm256_and_si256(high, _mm256_set1_epi8((1 << bits) - 1));
            let rest = _mm256_srlv_epi32(high, _mm256_set1_epi32(bits));
            [_mm256_or_si256(nibbles, _mm256_slli_epi32::<4>(lowest)), rest]
        }

        // Sixteen products with 4-bit codes fit 16 bits. Two with 8-bit codes do once `x` has their signs.
        fn dot<BITS>(sums: __m256i, codes: __m256i, x: __m256i) -> __m256i {
            if BITS == 4 {
                return _mm256_add_epi16(sums, _mm256_maddubs_epi16(codes, x));
            }
            let pairs = match BITS {
                8 => _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(x, codes)),
                _ => _mm256_maddubs_epi16(codes, x),
            };
            _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
        }

        fn in_order(sums: __m256i) -> __m256i { opaque(sums) }

        fn total<BITS>(sums: __m256i) -> Self {
            let ones = _mm256_set1_epi16(1);
            Self(_mm256_cvtepi32_ps(if BITS == 4 { _mm256_madd_epi16(sums, ones) } else { sums }))
        }
    }
}

impl Dots for vnni::Zmm {
    type Floats = Zmm;
    type Words = __m512i;
    const BIAS: f32 = 128.0;

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load(from: *const u8) -> __m512i {
        // SAFETY: the caller's promise.
        unsafe { _mm512_loadu_si512(from.cast()) }
    }

    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load_signed(from: *const u8) -> Zmm {
        // SAFETY: the caller's promise.
        Zmm(unsafe { _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()))) })
    }

    arithmetic! {
        fn splat(word: i32) -> __m512i { _mm512_set1_epi32(word) }

        // A lookup reads only the low four bits of each lane.
        fn nibble(words: __m512i, bit: i32) -> Zmm {
            let numbers = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
            let low = _mm512_srlv_epi32(words, _mm512_set1_epi32(bit));
            Zmm(_mm512_permutexvar_ps(low, _mm512_cvtepi32_ps(numbers)))
        }

        fn byte(words: __m512i, bit: i32) -> Zmm {
            let high = _mm512_sllv_epi32(words, _mm512_set1_epi32(24 - bit));
            Zmm(_mm512_cvtepi32_ps(_mm512_srai_epi32::<24>(high)))
        }

        fn nibbles(words: __m512i) -> [__m512i; 2] {
            let mask = _mm512_set1_epi8(15);
            [_mm512_and_si512(words, mask), _mm512_and_si512(_mm512_srli_epi16::<4>(words), mask)]
        }

        fn widen(nibbles: __m512i, high: __m512i, bits: i32) -> [__m512i; 2] {
            let lowest = _mm512_and_si512(high, _mm512_set1_epi8((1 << bits) - 1));
            let rest = _mm512_srlv_epi32(high, _mm512_set1_epi32(bits));
            [_mm512_or_si512(nibbles, _mm512_slli_epi32::<4>(lowest)), rest]
        }

        fn dot<BITS>(sums: __m512i, codes: __m512i, x: __m512i) -> __m512i {
            let top = _mm512_set1_epi8(if BITS == 8 { i8::MIN } else { 0 });
            _mm512_dpbusd_epi32(sums, _mm512_xor_si512(codes, top), x)
        }

        fn total<BITS>(sums: __m512i) -> Zmm { Zmm(_mm512_cvtepi32_ps(sums)) }
    }
}

//! Plain Rust.

use core::array::from_fn;

use super::Dots;
use crate::cpu::isa::array::Array;

impl<const LANES: usize> Dots for Array<LANES> {
    type Floats = Self;
    type Words = [i32; LANES];
    // The wider one is for tests, and so takes the paths of real vectors.
    const IS_FAST: bool = LANES > 4;

    #[inline]
    fn splat(word: i32) -> Self::Words {
        [i32::from_le(word); LANES]
    }

    #[inline]
    unsafe fn load(from: *const u8) -> Self::Words {
        // SAFETY: the caller's promise.
        unsafe { *from.cast::<[[u8; 4]; LANES]>() }.map(i32::from_le_bytes)
    }

    #[inline]
    unsafe fn load_signed(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { *from.cast::<[i8; LANES]>() }.map(f32::from))
    }

    #[inline]
    fn nibble(words: Self::Words, bit: i32) -> Self {
        Self(words.map(|word| (word >> bit & 15) as f32))
    }

    #[inline]
    fn byte(words: Self::Words, bit: i32) -> Self {
        Self(words.map(|word| (word << (24 - bit) >> 24) as f32))
    }

    #[inline]
    fn nibbles(words: Self::Words) -> [Self::Words; 2] {
        [0, 4].map(|bit| words.map(|word| word >> bit & 0x0f0f_0f0f))
    }

    #[inline]
    fn widen(nibbles: Self::Words, high: Self::Words, bits: i32) -> [Self::Words; 2] {
        let mask = ((1 << bits) - 1) * 0x0101_0101;
        [from_fn(|lane| nibbles[lane] | (high[lane] & mask) << 4), high.map(|word| word >> bits)]
    }

    #[inline]
    fn dot<const BITS: usize>(
        sums: Self::Words,
        codes: Self::Words,
        x: Self::Words,
    ) -> Self::Words {
        let term = |lane: usize, bit: i32| (codes[lane] << bit >> 24) * (x[lane] << bit >> 24);
        from_fn(|lane| sums[lane] + term(lane, 0) + term(lane, 8) + term(lane, 16) + term(lane, 24))
    }

    #[inline]
    fn total<const BITS: usize>(sums: Self::Words) -> Self {
        Self(sums.map(|sum| sum as f32))
    }
}

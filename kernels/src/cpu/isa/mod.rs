//! The vector of each instruction set.

use half::{bf16, f16};

/// Implements methods of [`Vector`] by intrinsics.
#[cfg(any(x86, arm))]
macro_rules! intrinsics {
    ($($name:ident($this:ident $(, $argument:ident)*) = $value:expr;)*) => {$(
        #[cfg_attr(not(unoptimised), inline(always))]
        fn $name(self $(, Self($argument): Self)*) -> Self {
            let Self($this) = self;
            // SAFETY: `Machine::new` found the instructions of the set that names this type.
            Self(unsafe { $value })
        }
    )*};
}

pub mod array;
#[cfg(x86)]
pub mod avx2;
#[cfg(x86)]
pub mod avx512;
pub mod bundle;
#[cfg(arm)]
pub mod by_lane;
#[cfg(arm)]
pub mod few;
#[cfg(arm)]
pub mod neon;
#[cfg(all(x86, feature = "cpu"))]
pub mod tiles;
#[cfg(x86)]
mod x86;

/// Adding this to a small number rounds it, and leaves the biased exponent of 2 to that power in
/// the lowest bits.
pub(super) const ROUNDER: f32 = 12_582_912.0 + 127.0;

/// A register of `f32` lanes.
///
/// Only the catalogue names the types, in entry points that require the instructions.
/// That is why the arithmetic here is safe to call.
pub trait Vector: Copy {
    const LANES: usize;
    /// The most rows of a product's tile, for each number of vectors from 1.
    const TILES: &[usize];
    /// See [`Set::reads_strips`](crate::targets::Set::reads_strips).
    const READS_STRIPS: bool = false;
    /// Elements of the depth in one pass of a product's inner loop.
    const UNROLL: usize = 2;
    /// Whether speed is worth more code: loops on a [`bundle::Bundle`], and copies for common cases.
    const FAVOURS_SPEED: bool = true;

    /// Runs `body`, which must be `#[inline(always)]`, in a function of its own that is compiled
    /// with the instructions enabled.
    fn outline<R>(body: impl FnOnce() -> R) -> R;

    fn splat(value: f32) -> Self;
    /// # Safety
    /// `from` has `LANES` elements.
    unsafe fn load(from: *const f32) -> Self;
    /// # Safety
    /// `to` has `LANES` elements.
    unsafe fn store(self, to: *mut f32);
    /// The other lanes are 0.
    ///
    /// # Safety
    /// `from` has `count` elements, which is at most `LANES`.
    unsafe fn load_first(from: *const f32, count: usize) -> Self;
    /// # Safety
    /// `to` has `count` elements, which is at most `LANES`.
    unsafe fn store_first(self, to: *mut f32, count: usize);

    /// # Safety
    /// `from` has `LANES` elements.
    unsafe fn load_f16(from: *const f16) -> Self;
    /// # Safety
    /// `from` has `LANES` elements.
    unsafe fn load_bf16(from: *const bf16) -> Self;

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    /// `self * factor + addend`, fused where the processor can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn sqrt(self) -> Self;
    fn abs(self) -> Self;
    /// Raises lanes to a bound. A NaN in `self` stays; one in the bound may or may not spread.
    fn at_least(self, bound: Self) -> Self;
    /// Lowers lanes to a bound, with NaN as in [`Self::at_least`].
    fn at_most(self, bound: Self) -> Self;
    /// `if self < other { then } else { otherwise }`.
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self;
    /// `if self == other { then } else { otherwise }`.
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self;
    /// The bits shifted left by 23, so that the lowest become the exponent.
    fn low_bits_as_exponent(self) -> Self;
    /// The bits shifted right by 23, as a number: a positive lane's biased exponent.
    fn high_bits_as_number(self) -> Self;
    /// A power of two that [`Self::split_power`] takes, with the same result as this one.
    #[inline(always)]
    fn capped_power(self) -> Self {
        self.at_most(Self::splat(128.0))
    }
    /// What is left of a power of at most 128, within a half of zero, once a whole number is taken
    /// off, and that number in the form of [`Self::times_power`].
    #[inline(always)]
    fn split_power(self) -> [Self; 2] {
        let (x, rounder) = (self.at_least(Self::splat(-127.0)), Self::splat(ROUNDER));
        let rounded = x.add(rounder);
        [x.sub(rounded.sub(rounder)), rounded]
    }
    /// `self * 2^whole`. It may give 0 below -126, and infinity above 127.
    #[inline(always)]
    fn times_power(self, whole: Self) -> Self {
        self.mul(whole.low_bits_as_exponent())
    }
    /// The lanes of the two in turn: those of their first halves, and then of their second.
    fn interleave(self, other: Self) -> [Self; 2];
    /// Merges the lanes pairwise.
    fn fold(self, merge: impl Fn(Self, Self) -> Self) -> f32;

    /// Adds to a tile the outer products of `turns` elements of each row, from `at`, and as many rows
    /// of `b`, which are `stride` apart.
    ///
    /// # Safety
    /// Each row has those elements, and `b` has `VECTORS` vectors for each. They have no gaps, but
    /// with [`Self::READS_STRIPS`].
    #[inline(always)]
    unsafe fn add_products<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[Self; VECTORS]; ROWS],
        (rows, at): (&[*const f32; ROWS], isize),
        (b, stride): (*const f32, usize),
        turns: usize,
    ) {
        // SAFETY: the contract is the same.
        unsafe { add_broadcast_products(sums, (rows, at), (b, stride), turns) }
    }

    /// The same number, which the optimiser then knows nothing about. Left to itself, it unrolls
    /// loops that gain nothing, and keeps a pointer for each row of a tile.
    #[inline(always)]
    fn opaque(number: isize) -> isize {
        number
    }

    /// Asks for a cache line that will be needed soon. Any address will do.
    #[inline(always)]
    fn prefetch(_: *const f32) {}

    /// The same, for one that will be written: other cores give up their copies of it.
    #[inline(always)]
    fn prefetch_to_write(line: *const f32) {
        Self::prefetch(line);
    }

    /// The same, for one that will be needed at once: it goes to the first-level cache.
    #[inline(always)]
    fn prefetch_near(_: *const f32) {}
}

/// [`Vector::add_products`], with each element of a row in all the lanes of a vector.
///
/// # Safety
/// As for that.
#[inline(always)]
unsafe fn add_broadcast_products<V: Vector, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    (rows, at): (&[*const f32; ROWS], isize),
    (b, stride): (*const f32, usize),
    turns: usize,
) {
    for turn in 0..turns {
        let mut weights = [V::splat(0.0); VECTORS];
        for (vector, weights) in weights.iter_mut().enumerate() {
            // SAFETY: `b` has `VECTORS` for this turn by the contract.
            *weights = unsafe { V::load(b.add(turn * stride + vector * V::LANES)) };
        }
        for (row, sums) in rows.iter().zip(&mut *sums) {
            // SAFETY: each row has this element by the contract.
            let a = V::splat(unsafe { *row.wrapping_offset(at + turn as isize) });
            for vector in 0..VECTORS {
                sums[vector] = a.mul_add(weights[vector], sums[vector]);
            }
        }
    }
}

/// While this lives, denormal numbers count as zero: on x86 each can cost over a hundred cycles.
#[cfg(x86)]
pub(super) use x86::FlushDenormals;

/// Other processors handle denormal numbers at full speed.
#[cfg(not(x86))]
pub(super) struct FlushDenormals;

#[cfg(not(x86))]
impl FlushDenormals {
    pub fn new() -> Self {
        Self
    }
}

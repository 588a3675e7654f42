//! A vector in plain Rust, which the compiler maps to whatever the target has.

use super::Vector;
use crate::targets::sets::{PORTABLE, PORTABLE16};

#[derive(Clone, Copy)]
pub struct Array<const LANES: usize>(pub [f32; LANES]);

macro_rules! lanewise {
    ($lane:ident => $value:expr) => {{
        let mut result = [0.0; LANES];
        let mut $lane = 0;
        while $lane < LANES {
            result[$lane] = $value;
            $lane += 1;
        }
        Self(result)
    }};
}

impl<const LANES: usize> Vector for Array<LANES> {
    const LANES: usize = LANES;
    const TILES: &[usize] = if LANES == 16 { PORTABLE16.tile_rows } else { PORTABLE.tile_rows };
    const READS_STRIPS: bool = if LANES == 16 { PORTABLE16 } else { PORTABLE }.reads_strips;
    const UNROLL: usize = 1;
    const FAVOURS_SPEED: bool = LANES == 16;

    #[inline(never)]
    fn outline<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline]
    fn splat(value: f32) -> Self {
        Self([value; LANES])
    }

    #[inline]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: it reads one vector, which `from` has by the contract.
        Self(unsafe { *from.cast() })
    }

    #[inline]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: it writes one vector, which `to` has by the contract.
        unsafe { *to.cast() = self.0 }
    }

    #[inline(never)]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        // SAFETY: it reads at most `count` lanes, which `from` has by the contract.
        lanewise!(i => if i < count { unsafe { *from.add(i) } } else { 0.0 })
    }

    #[inline(never)]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        // SAFETY: it writes at most `count` lanes, which `to` has by the contract.
        unsafe { to.copy_from_nonoverlapping(self.0.as_ptr(), count) }
    }

    #[inline(never)]
    unsafe fn load_f16(from: *const half::f16) -> Self {
        // SAFETY: it reads `LANES` halves, which `from` has by the contract.
        unsafe { lanewise!(i => (*from.add(i)).to_f32_const()) }
    }

    #[inline(never)]
    unsafe fn load_bf16(from: *const half::bf16) -> Self {
        // SAFETY: it reads `LANES` halves, which `from` has by the contract.
        unsafe { lanewise!(i => f32::from_bits(u32::from((*from.add(i)).to_bits()) << 16)) }
    }

    #[inline]
    fn add(self, other: Self) -> Self {
        lanewise!(i => self.0[i] + other.0[i])
    }

    #[inline]
    fn sub(self, other: Self) -> Self {
        lanewise!(i => self.0[i] - other.0[i])
    }

    #[inline]
    fn mul(self, other: Self) -> Self {
        lanewise!(i => self.0[i] * other.0[i])
    }

    #[inline]
    fn div(self, other: Self) -> Self {
        lanewise!(i => self.0[i] / other.0[i])
    }

    #[inline]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        lanewise!(i => self.0[i] * factor.0[i] + addend.0[i])
    }

    #[inline]
    fn sqrt(self) -> Self {
        lanewise!(i => libm::sqrtf(self.0[i]))
    }

    #[inline]
    fn abs(self) -> Self {
        lanewise!(i => self.0[i].abs())
    }

    #[inline]
    fn at_least(self, bound: Self) -> Self {
        self.if_less(bound, bound, self)
    }

    #[inline]
    fn at_most(self, bound: Self) -> Self {
        bound.if_less(self, bound, self)
    }

    #[inline]
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
        lanewise!(i => if self.0[i] < other.0[i] { then.0[i] } else { otherwise.0[i] })
    }

    #[inline]
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
        lanewise!(i => if self.0[i] == other.0[i] { then.0[i] } else { otherwise.0[i] })
    }

    #[inline]
    fn low_bits_as_exponent(self) -> Self {
        lanewise!(i => f32::from_bits(self.0[i].to_bits() << 23))
    }

    #[inline]
    fn high_bits_as_number(self) -> Self {
        lanewise!(i => (self.0[i].to_bits() >> 23) as i32 as f32)
    }

    #[inline]
    fn interleave(self, other: Self) -> [Self; 2] {
        [0, LANES / 2].map(|half| lanewise!(i => [self, other][i % 2].0[half + i / 2]))
    }

    #[inline]
    fn fold(mut self, merge: impl Fn(Self, Self) -> Self) -> f32 {
        for level in (0..LANES.ilog2()).rev() {
            self = merge(self, lanewise!(i => self.0[i ^ (1 << level)]));
        }
        self.0[0]
    }
}

//! The integer vector of each instruction set.

/// Implements methods of [`Lanes`] by intrinsics.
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

#[cfg(x86)]
pub mod amx;
#[cfg(x86)]
pub mod avx2;
#[cfg(arm)]
pub mod by_lane;
#[cfg(arm)]
pub mod long;
#[cfg(arm)]
pub mod neon;
#[cfg(x86)]
pub mod paired;
#[cfg(arm)]
pub mod squares;
#[cfg(x86)]
pub mod vnni;

/// A register of 32-bit lanes, which hold integers, floats or groups of codes.
///
/// Only the catalogue names the types, in entry points that require the instructions, so the arithmetic is safe to
/// call. A `count` may be 0, or more than there is room for.
pub trait Lanes: Copy {
    const LANES: usize;
    /// The codes in a lane for [`Self::dot`]: four bytes, or two of 16 bits.
    const GROUP: usize;
    /// The type of an activation.
    type Code: Copy + Ord + Into<i32>;

    /// Runs `body`, which must be `#[inline(always)]`, in a function of its own that is compiled
    /// with the instructions enabled.
    fn outline<R>(body: impl FnOnce() -> R) -> R;

    fn splat(bits: i32) -> Self;
    /// # Safety
    /// `from` has a whole vector.
    unsafe fn load(from: *const u8) -> Self;
    /// # Safety
    /// `to` has a whole vector.
    unsafe fn store(self, to: *mut u8);
    /// # Safety
    /// `from` has `count` lanes.
    unsafe fn load_first(from: *const u8, count: usize) -> Self;
    /// # Safety
    /// `to` has `count` lanes.
    unsafe fn store_first(self, to: *mut u8, count: usize);
    /// An activation in each lane.
    ///
    /// # Safety
    /// `from` has `count` bytes.
    unsafe fn load_codes(from: *const u8, count: usize) -> Self;
    /// A signed byte in each lane.
    ///
    /// # Safety
    /// `from` has a byte for each lane.
    unsafe fn load_signed(from: *const u8) -> Self;
    /// A group of signed bytes in each lane.
    ///
    /// # Safety
    /// `from` has `GROUP` bytes for each lane.
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn load_weights(from: *const u8) -> Self {
        // SAFETY: a group of four bytes for each lane is a whole vector, which `from` has by the
        // contract.
        unsafe { Self::load(from) }
    }
    /// Saturates the lanes of up to four vectors to activations, and stores the first `count`.
    ///
    /// # Safety
    /// `to` has that many bytes.
    unsafe fn store_codes<const N: usize>(vectors: [Self; N], to: *mut u8, count: usize);
    /// The same, but it adds a zero first, and holds the codes between two others.
    ///
    /// # Safety
    /// `to` has that many bytes.
    #[cfg(arm)]
    unsafe fn store_clamped<const N: usize>(
        vectors: [Self; N],
        zero_and_bounds: [i8; 3],
        to: *mut u8,
        count: usize,
    );
    /// Makes a lane of each of `count` positions in a group of rows. A null row holds `zero`.
    ///
    /// # Safety
    /// Each other row has `count` bytes, and `to` has room for the lanes and 256 more bytes.
    unsafe fn interleave(rows: [*const u8; 4], zero: u8, to: *mut u8, count: usize);

    /// Adds to each lane the products of its group of activations and its group of weights.
    fn dot(self, codes: Self, weights: Self) -> Self;
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn and(self, other: Self) -> Self;
    fn min(self, other: Self) -> Self;
    fn max(self, other: Self) -> Self;
    /// Each lane by its own count, which is below 32.
    fn shift_left(self, counts: Self) -> Self;
    /// The same, keeping the sign.
    fn shift_right(self, counts: Self) -> Self;
    /// The low 32 bits of each product.
    fn low_product(self, factor: Self) -> Self;
    /// `(self * factor + addend) >> 31`, worked out in 64 bits. The addend is not negative.
    fn high_product(self, factor: Self, addend: Self) -> Self;
    /// The low and the high four bits of a signed byte, each with its sign.
    fn nibbles(self) -> [Self; 2];
    fn to_floats(self) -> Self;

    /// To the nearest integers, with ties to even.
    fn to_integers(self) -> Self;
    /// The same, as floats.
    fn round(self) -> Self;
    fn mul(self, factor: Self) -> Self;
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// A NaN stays, here and in [`Self::at_most`].
    fn at_least(self, bound: Self) -> Self;
    fn at_most(self, bound: Self) -> Self;

    /// The low byte of each lane as `u8`, or else as `i8`.
    #[cfg_attr(not(unoptimised), inline(always))]
    fn read_as(self, dtype: crate::DType) -> Self {
        match dtype {
            crate::DType::U8 => self.and(Self::splat(255)),
            _ => self.shift_left(Self::splat(24)).shift_right(Self::splat(24)),
        }
    }

    /// Replaces each byte by its entry in a table of 256.
    ///
    /// # Safety
    /// `bytes` has `count` of them, and `table` has 256.
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn look_up(bytes: *mut u8, count: usize, table: *const u8) {
        for at in 0..count {
            // SAFETY: by the contract `bytes` has `at`, and the table an entry for any byte.
            unsafe { *bytes.add(at) = *table.add(usize::from(*bytes.add(at))) }
        }
    }

    /// Asks for a cache line that will be needed soon. Any address will do.
    #[cfg_attr(not(unoptimised), inline(always))]
    fn prefetch(_: *const u8) {}

    #[cfg_attr(not(unoptimised), inline(always))]
    fn splat_float(value: f32) -> Self {
        Self::splat(value.to_bits() as i32)
    }

    /// A group of activations that are all this byte.
    #[cfg_attr(not(unoptimised), inline(always))]
    fn group_of(code: u8) -> i32 {
        i32::from_le_bytes(if Self::GROUP == 4 { [code; 4] } else { [code, 0, code, 0] })
    }
}

/// The first `count` bytes, of at most `N`, and zeros after them.
///
/// # Safety
/// `from` has that many.
#[cfg(x86)]
#[cold]
#[inline(never)]
pub(super) unsafe fn read_few<const N: usize>(from: *const u8, count: usize) -> [u8; N] {
    let mut bytes = [0; N];
    // SAFETY: no more is copied than the `count` that `from` has, or the `N` that `bytes` has.
    unsafe { from.copy_to_nonoverlapping(bytes.as_mut_ptr(), count.min(N)) };
    bytes
}

/// # Safety
/// `to` has `count` bytes, or `N` if that is fewer.
#[cfg(x86)]
#[cold]
#[inline(never)]
unsafe fn write_few<const N: usize>(bytes: [u8; N], to: *mut u8, count: usize) {
    // SAFETY: no more is copied than the `count` that `to` has, or the `N` that `bytes` has.
    unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), count.min(N)) }
}

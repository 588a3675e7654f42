//! The types that a tensor can hold.

use half::{bf16, f16};
use hardwire_kernels::narrow::{f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz};

/// `bool`, or an integer or a float of 8 to 64 bits.
pub trait Element: Copy + PartialOrd + core::fmt::Debug + Send + Sync + Sealed + 'static {}

/// Each implementor is valid as zero bytes, and has no padding.
pub trait Sealed {
    const ZERO: Self;

    /// A seeded value. Integers are small enough to index any table but the very smallest.
    fn from_random(bits: u64) -> Self;
}

macro_rules! elements {
    ($($($type:ty),+: $zero:expr, |$bits:ident| $random:expr;)*) => {$($(
        impl Element for $type {}

        impl Sealed for $type {
            const ZERO: Self = $zero;

            fn from_random($bits: u64) -> Self {
                $random
            }
        }
    )+)*};
}

elements! {
    bool: false, |bits| bits >> 63 == 1;
    u8, i8: 0, |bits| (bits >> 56) as Self;
    u16, i16, u32, i32, u64, i64: 0, |bits| (bits >> 57) as Self;
    f16, bf16, f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz:
        Self::from_bits(0), |bits| Self::from_f32(signed_fraction(bits));
    f32: 0.0, |bits| signed_fraction(bits);
    f64: 0.0, |bits| signed_fraction(bits).into();
}

/// Uniform from -1 to 1.
fn signed_fraction(bits: u64) -> f32 {
    (bits >> 40) as u32 as f32 / (1 << 23) as f32 - 1.0
}

/// SplitMix64: the `index`th number of the sequence that starts from `seed`.
pub(crate) fn random_bits(seed: u64, index: u64) -> u64 {
    let mut bits = seed.wrapping_add((index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// The bytes of some elements.
#[doc(hidden)]
pub fn as_bytes<T: Element>(elements: &[T]) -> &[u8] {
    // SAFETY: no element type has padding.
    unsafe { core::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }
}

/// # Safety
/// The bytes are aligned values of the type, and stay as they are for `'a`.
#[doc(hidden)]
pub unsafe fn from_bytes<'a, T: Element>(bytes: &[u8]) -> &'a [T] {
    // SAFETY: the length is rounded down to whole elements, which the contract makes aligned and
    // valid.
    unsafe { core::slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len() / size_of::<T>()) }
}

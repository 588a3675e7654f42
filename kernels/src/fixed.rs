//! Fixed-point arithmetic, with the roundings that TensorFlow Lite's integer kernels have.

/// How a product with a multiplier becomes a whole number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Rounding {
    /// To the nearest, with ties upward.
    Once,
    /// So before the shift to the right, and then again with ties away from zero.
    Twice,
}

/// `x * multiplier / 2^31 * 2^shift`. A shift to the left comes first, and wraps.
///
/// The multiplier is not negative, and the shift is from -31 to 31.
#[inline(always)]
pub fn rescale(x: i32, multiplier: i32, shift: i32, rounding: Rounding) -> i32 {
    let (x, right) = (x.wrapping_shl(shift.max(0) as u32), shift.min(0).unsigned_abs());
    let high = match rounding {
        Rounding::Twice => {
            let high = high_product(x, multiplier);
            high.wrapping_sub((high < 0 && right > 0).into())
        }
        Rounding::Once if right == 0 => high_product(x, multiplier),
        Rounding::Once => ((i64::from(x) * i64::from(multiplier)) >> 31) as i32,
    };
    rounded_shift(high, right)
}

/// [`rescale`] of 64 bits, rounded once. The product wraps.
#[inline(always)]
pub fn rescale_wide(x: i64, multiplier: i32, shift: i32) -> i64 {
    let product = x.wrapping_shl(shift.max(0) as u32).wrapping_mul(multiplier.into());
    (product.wrapping_shr(shift.min(0).unsigned_abs().wrapping_add(30))).wrapping_add(1) >> 1
}

/// `a * b / 2^31`, with ties upward.
#[inline(always)]
pub fn high_product(a: i32, b: i32) -> i32 {
    ((i64::from(a) * i64::from(b) + (1 << 30)) >> 31) as i32
}

/// `x / 2^count`, with ties upward, for a count below 32.
#[inline(always)]
pub fn rounded_shift(x: i32, count: u32) -> i32 {
    x.wrapping_shr(count).wrapping_add((x << 1).wrapping_shr(count) & 1)
}

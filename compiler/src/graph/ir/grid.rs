//! The real numbers that the codes of an 8-bit type stand for.

use std::fmt;
use std::ops::RangeInclusive;

use super::{DType, Scalar};

/// Code `q` of `dtype` stands for `(q - zero) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    /// `u8`, `i8` or an 8-bit float.
    pub dtype: DType,
    /// The value of one unit.
    pub scale: f32,
    /// The code of 0. It is 0 for a float type.
    pub zero: i32,
}

impl Grid {
    /// Whether the type has 8 bits and holds `zero`, and `scale` and its reciprocal are ordinary
    /// positive numbers.
    pub fn is_valid(&self) -> bool {
        let ordinary = |x: f32| x.is_normal() && x > 0.0;
        is_code(self.dtype, self.zero) && ordinary(self.scale) && ordinary(self.scale.recip())
    }

    /// The least and the greatest finite code of an 8-bit type.
    pub(crate) fn codes(dtype: DType) -> RangeInclusive<f32> {
        Scalar::lowest(dtype).to_f64() as f32..=Scalar::highest(dtype).to_f64() as f32
    }

    /// The function that gives the nearest code, with ties to even, or else the nearer end.
    pub(crate) fn quantiser(self) -> impl Fn(f32) -> Scalar {
        let codes = Self::codes(self.dtype);
        move |x| {
            let units = x / self.scale;
            let units = if self.dtype.is_float() { units } else { units.round_ties_even() };
            let code = (units + self.zero as f32).clamp(*codes.start(), *codes.end());
            Scalar::from(code).cast(self.dtype)
        }
    }

    /// The number that a code stands for.
    pub(crate) fn value(&self, code: Scalar) -> f32 {
        (code.to_f64() as f32 - self.zero as f32) * self.scale
    }

    /// Whether both stand for the same numbers, perhaps one as `u8` and the other as `i8`.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let integers = self.dtype.is_integer() && other.dtype.is_integer();
        self == other || (integers && self.recoded(other.dtype) == *other)
    }

    /// The same numbers under the codes of `dtype`. Both types are `u8` or `i8`.
    pub(crate) fn recoded(&self, dtype: DType) -> Self {
        let least = |dtype: DType| if dtype.is_signed() { -128 } else { 0 };
        Self { dtype, zero: self.zero - least(self.dtype) + least(dtype), ..*self }
    }
}

/// Whether `dtype` is an 8-bit type that can have `zero` as the code of 0.
pub(super) fn is_code(dtype: DType, zero: i32) -> bool {
    match dtype {
        DType::U8 => u8::try_from(zero).is_ok(),
        DType::I8 => i8::try_from(zero).is_ok(),
        _ => dtype.is_float() && dtype.bits() == 8 && dtype != DType::F8E8M0 && zero == 0,
    }
}

/// The type of the sums of a quantised product whose left factor has this type.
pub(crate) fn sum_type(dtype: DType) -> DType {
    match dtype {
        DType::I16 => DType::I64,
        _ if dtype.is_float() => DType::F32,
        _ => DType::I32,
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} scale {:?} zero {}", self.dtype, self.scale, self.zero)
    }
}

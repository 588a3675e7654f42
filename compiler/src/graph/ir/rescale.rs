//! Moving integers to another scale, with no floating point.

use std::fmt;

pub use hardwire_kernels::fixed::Rounding;

use super::{DType, Scalar};

/// `clamp(((x - from_zero) << lift) * multiplier / 2^31 * 2^shift + zero)`, as TensorFlow Lite has it.
///
/// It works in `i32`, or in `i64` if `x` is that, and all but the product wrap. A shift to the left
/// comes before the product. A multiplier is not negative, and a shift is from -31 to 31.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rescale {
    /// The input's code of 0.
    pub from_zero: i32,
    /// The bits of fraction that the input gains.
    pub lift: u8,
    /// It is `Once` for `i64`.
    pub rounding: Rounding,
    /// The type of the result: an integer that `i32` holds.
    pub dtype: DType,
    /// The result's code of 0.
    pub zero: i32,
    /// The least result.
    pub low: i32,
    /// The greatest result.
    pub high: i32,
}

impl Rescale {
    /// One with no zeros, that saturates to `dtype`.
    pub fn to(dtype: DType, rounding: Rounding) -> Self {
        let [low, high] =
            [Scalar::lowest(dtype), Scalar::highest(dtype)].map(|end| end.to_i64() as i32);
        Self { from_zero: 0, lift: 0, rounding, dtype, zero: 0, low, high }
    }

    /// Whether it can take elements of this type.
    pub(super) fn takes(&self, x: DType) -> bool {
        use DType::*;
        let Self { low, high, .. } = Self::to(self.dtype, self.rounding);
        let holds = |dtype| matches!(dtype, U8 | I8 | U16 | I16 | I32);
        (holds(x) || (x, self.rounding) == (I64, Rounding::Once))
            && holds(self.dtype)
            && [low, self.low, self.high, high].is_sorted()
            && self.lift < 32
    }

    /// Whether any `i32` lies outside its bounds.
    pub(crate) fn clamps(&self) -> bool {
        (self.low, self.high) != (i32::MIN, i32::MAX)
    }

    /// The type that it works in, on elements of this type.
    pub(crate) fn width(x: DType) -> DType {
        if x == DType::I64 { x } else { DType::I32 }
    }

    /// The same numbers under the codes of `dtype`. Both types are `u8` or `i8`.
    pub(crate) fn recoded(self, dtype: DType) -> Self {
        let by = Self::to(dtype, self.rounding).low - Self::to(self.dtype, self.rounding).low;
        let [zero, low, high] = [self.zero, self.low, self.high].map(|code| code.wrapping_add(by));
        Self { dtype, zero, low, high, ..self }
    }

    /// The result for an element of this type, a multiplier and a shift.
    pub(crate) fn apply(&self, dtype: DType, operands: [Scalar; 3]) -> Scalar {
        let [x, multiplier, shift] = operands.map(|it| i128::from(it.to_i64()));
        let wrapped = |x, dtype| i128::from(Scalar::Int(x).cast(dtype).to_i64());
        let nearest = |x: i128, bits: i128| ((2 * x) + (1 << bits)) >> (bits + 1);
        let (width, left, right) = (Self::width(dtype), shift.clamp(0, 31), (-shift).clamp(0, 31));
        let x = wrapped((x - i128::from(self.from_zero)) << self.lift, width);
        let product = wrapped(wrapped(x << left, width) * multiplier, DType::I64);
        let y = match self.rounding {
            Rounding::Once => nearest(product, 31 + right),
            Rounding::Twice => product.signum() * nearest(nearest(product, 31).abs(), right),
        };
        let y = wrapped(y + i128::from(self.zero), width);
        Scalar::Int(y.clamp(self.low.into(), self.high.into()))
    }
}

impl fmt::Display for Rescale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from_zero, lift, rounding, zero, low, high, .. } = self;
        write!(f, "zeros [{from_zero}, {zero}] lift {lift} {rounding:?} {low}..={high}")
    }
}

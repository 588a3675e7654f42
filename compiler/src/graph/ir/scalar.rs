//! One element of any type.

use std::fmt;

use half::{bf16, f16};
use hardwire_kernels::narrow::Format;

use super::DType;

/// A number wide enough for any element. `bool` is the integer 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Scalar {
    /// An integer or a `bool`.
    Int(i128),
    /// A float.
    Float(f64),
}

impl Scalar {
    /// The least value of a type: minus infinity for a float of 16 bits or more.
    pub fn lowest(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Int(0),
            DType::F8E8M0 => Self::from_bits(dtype, 0),
            _ if dtype.is_float() => Self::Float(-Self::highest(dtype).to_f64()),
            _ => Self::Float(f64::NEG_INFINITY).cast(dtype),
        }
    }

    /// The greatest value of a type: infinity for a float of 16 bits or more.
    pub fn highest(dtype: DType) -> Self {
        Self::Float(Format::of(dtype).map_or(f64::INFINITY, Format::largest)).cast(dtype)
    }

    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// The nearest `i64`, rounding toward zero.
    pub fn to_i64(self) -> i64 {
        match self {
            Self::Int(value) => value.clamp(i64::MIN.into(), i64::MAX.into()) as i64,
            Self::Float(value) => value as i64,
        }
    }

    /// The value after a cast to `dtype`.
    #[must_use]
    pub fn cast(self, dtype: DType) -> Self {
        Self::from_bits(dtype, self.to_bits(dtype))
    }

    /// The element whose encoding is the low bytes of `bits`.
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        if let Some(float) = Format::of(dtype) {
            return Self::Float(float.decode(bits as u8));
        }
        let unused = 64 - dtype.bits();
        match dtype {
            DType::Bool => Self::Int((bits as u8 != 0).into()),
            DType::F16 => Self::Float(f16::from_bits(bits as u16).to_f64()),
            DType::BF16 => Self::Float(bf16::from_bits(bits as u16).to_f64()),
            DType::F32 => Self::Float(f32::from_bits(bits as u32).into()),
            DType::F64 => Self::Float(f64::from_bits(bits)),
            _ if dtype.is_signed() => Self::Int(((bits << unused) as i64 >> unused).into()),
            _ => Self::Int((bits << unused >> unused).into()),
        }
    }

    /// The encoding of this value cast to `dtype`, in the low bytes.
    pub fn to_bits(self, dtype: DType) -> u64 {
        if let Some(float) = Format::of(dtype) {
            return float.encode(self.to_f64()).into();
        }
        let width = dtype.bits();
        let wrap = |value: i128| value as u64 & (u64::MAX >> (64 - width));
        match (dtype, self) {
            (DType::Bool, _) => (self.to_f64() != 0.0).into(),
            (DType::F16, _) => f16::from_f64(self.to_f64()).to_bits().into(),
            (DType::BF16, _) => bf16::from_f64(self.to_f64()).to_bits().into(),
            (DType::F32, _) => (self.to_f64() as f32).to_bits().into(),
            (DType::F64, _) => self.to_f64().to_bits(),
            (_, Self::Int(value)) => wrap(value),
            (_, Self::Float(value)) => {
                let least = if dtype.is_signed() { -1 << (width - 1) } else { 0 };
                wrap((value as i128).clamp(least, least + (1 << width) - 1))
            }
        }
    }
}

impl From<f64> for Scalar {
    fn from(value: f64) -> Self {
        Self::Float(value)
    }
}

impl From<f32> for Scalar {
    fn from(value: f32) -> Self {
        Self::Float(value.into())
    }
}

macro_rules! from_integers {
    ($($type:ty),*) => {$(
        impl From<$type> for Scalar {
            fn from(value: $type) -> Self {
                Self::Int(value as i128)
            }
        }
    )*};
}

from_integers!(bool, u8, i8, u16, i16, u32, i32, u64, i64, usize);

impl From<f16> for Scalar {
    fn from(value: f16) -> Self {
        Self::Float(value.to_f64())
    }
}

impl From<bf16> for Scalar {
    fn from(value: bf16) -> Self {
        Self::Float(value.to_f64())
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) if f64::from(value as f32) == value => {
                write!(f, "{:?}", value as f32)
            }
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}

//! Element types.

use core::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
#[expect(missing_docs, reason = "each is the Rust type of the same name")]
pub enum DType {
    /// One byte that is 0 or 1.
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    BF16,
    F32,
    F64,
    F8E4M3FN,
    F8E4M3FNUZ,
    F8E5M2,
    F8E5M2FNUZ,
    /// A power of two, from 2^-127 to 2^127.
    F8E8M0,
    /// A float up to 6. Like the types that follow, it lies in the low bits of a byte of its own.
    F4E2M1,
    U4,
    I4,
    U2,
    I2,
}

impl DType {
    /// Every element type.
    pub const ALL: &[Self] = {
        use DType::*;
        &[
            Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64, F8E4M3FN, F8E4M3FNUZ,
            F8E5M2, F8E5M2FNUZ, F8E8M0, F4E2M1, U4, I4, U2, I2,
        ]
    };

    /// Bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
            _ => 1,
        }
    }

    /// The bits of an element that hold its value.
    pub const fn bits(self) -> usize {
        match self {
            Self::F4E2M1 | Self::U4 | Self::I4 => 4,
            Self::U2 | Self::I2 => 2,
            _ => 8 * self.size(),
        }
    }

    /// Whether this type is only stored and cast: a float of up to 8 bits, or a smaller integer.
    /// Arithmetic on it is done in [`Self::widened`], and the result is cast back.
    pub const fn is_narrow(self) -> bool {
        self as u8 >= Self::F8E4M3FN as u8
    }

    /// The least type with arithmetic of its own that holds every value of this one.
    #[must_use]
    pub const fn widened(self) -> Self {
        match self {
            Self::U4 | Self::U2 => Self::U8,
            Self::I4 | Self::I2 => Self::I8,
            _ if self.is_narrow() => Self::F32,
            _ => self,
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self.widened(), Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is a signed integer type.
    pub const fn is_signed(self) -> bool {
        matches!(self.widened(), Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is an integer type, which `bool` is not.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }

    /// The type's name in Rust.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::U8 => "u8",
            Self::I8 => "i8",
            Self::U16 => "u16",
            Self::I16 => "i16",
            Self::U32 => "u32",
            Self::I32 => "i32",
            Self::U64 => "u64",
            Self::I64 => "i64",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::F8E4M3FN => "f8e4m3fn",
            Self::F8E4M3FNUZ => "f8e4m3fnuz",
            Self::F8E5M2 => "f8e5m2",
            Self::F8E5M2FNUZ => "f8e5m2fnuz",
            Self::F8E8M0 => "f8e8m0",
            Self::F4E2M1 => "f4e2m1",
            Self::U4 => "u4",
            Self::I4 => "i4",
            Self::U2 => "u2",
            Self::I2 => "i2",
        }
    }

    /// The type with this name in Rust.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

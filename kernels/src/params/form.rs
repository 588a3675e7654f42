//! What each word of a struct means, so that a saved plan can hold parameters by name.

use super::{Curve, Opcode};
use crate::{BinaryOp, Combine, DType, ReduceOp, UnaryOp};

/// The type of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Unsigned,
    Signed,
    Address,
    Real,
    /// The name of each value, from 0.
    Tag(&'static [&'static str]),
    Array(&'static Form, usize),
    List(&'static Form),
    Struct(&'static [(&'static str, Form)]),
}

impl Form {
    /// The words that it takes, without the items of its lists.
    pub fn words(&self) -> usize {
        match self {
            Self::Array(item, length) => item.words() * length,
            Self::List(_) => 2,
            Self::Struct(fields) => fields.iter().map(|(_, field)| field.words()).sum(),
            _ => 1,
        }
    }
}

/// An enum without fields, or a `bool`.
///
/// # Safety
/// The type is one initialised byte, and each index of `NAMES` is a value of it.
pub unsafe trait Byte: Copy {
    /// The name of each value, from 0.
    const NAMES: &'static [&'static str];
}

// SAFETY: a `bool` is the byte 0 or 1.
unsafe impl Byte for bool {
    const NAMES: &'static [&'static str] = &["false", "true"];
}

/// Takes every variant of each enum, in any order.
macro_rules! bytes {
    ($($type:ident: $($variant:ident)*;)*) => {$(
        // SAFETY: the size is asserted, and a gap in the values would index past the names.
        unsafe impl Byte for $type {
            const NAMES: &'static [&'static str] = &{
                let mut names = [$(stringify!($variant)),*];
                $(names[$type::$variant as usize] = stringify!($variant);)*
                names
            };
        }
        const _: () = assert!(size_of::<$type>() == 1);
        const _: fn($type) = |($($type::$variant)|*)| ();
    )*};
}

bytes! {
    DType: Bool U8 I8 U16 I16 U32 I32 U64 I64 F16 BF16 F32 F64 F8E4M3FN F8E4M3FNUZ F8E5M2
        F8E5M2FNUZ F8E8M0 F4E2M1 U4 I4 U2 I2;
    UnaryOp: Neg Abs Sign Not Floor Ceil Round Sqrt Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan
        Tanh Erf Sigmoid Gelu GeluTanh;
    BinaryOp: Add Sub Mul Div Rem Pow Min Max And Or Xor Shl Shr Eq Lt Le;
    Combine: Add Mul Min Max;
    ReduceOp: Sum Mean Product Min Max ArgMin ArgMax;
    Opcode: Load Literal Unary Binary Select Cast Quantise Dequantise;
    Curve: Ramp Gate Leaky Elu Sigmoid Swish Tanh Gelu GeluTanh;
}

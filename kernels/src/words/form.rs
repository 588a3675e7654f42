//! What each word means, so that words can be checked, and saved by name.

use crate::fixed::Rounding;
use crate::{BinaryOp, Combine, DType, ReduceOp, UnaryOp};

/// The type of a field.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    Unsigned,
    Signed,
    Optional,
    Address,
    Real,
    Wide,
    Text,
    /// The name of each value, from 0.
    Tag(&'static [&'static str]),
    Array(&'static Form, usize),
    List(&'static Form),
    One(&'static Form),
    Struct(&'static [Field]),
    /// An index, and then that variant's struct, with room for the longest.
    Variants(&'static [(&'static str, Form)]),
}

#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub form: Form,
    /// Whether it is a tensor that a kernel writes.
    pub is_written: bool,
}

impl Form {
    /// The words that it takes, without the items of its lists.
    pub fn words(&self) -> usize {
        match self {
            Self::Array(item, length) => item.words() * length,
            Self::List(_) | Self::Wide | Self::Text => 2,
            Self::Struct(fields) => fields.iter().map(|field| field.form.words()).sum(),
            Self::Variants(all) => 1 + all.iter().map(|(_, form)| form.words()).max().unwrap_or(0),
            _ => 1,
        }
    }

    /// [`super::Words::LAYOUT`], for a form that holds no other.
    pub(super) const fn leaf_layout(&self) -> u32 {
        let mut names = match *self {
            Self::Tag(names) => names,
            Self::Unsigned => &["unsigned"],
            Self::Signed => &["signed"],
            Self::Optional => &["optional"],
            Self::Address => &["address"],
            Self::Real => &["real"],
            Self::Wide => &["wide"],
            Self::Text => &["text"],
            _ => panic!("its layout depends on its items"),
        };
        let mut sum = 0;
        while let [name, rest @ ..] = names {
            (sum, names) = (hash(sum, name), rest);
        }
        sum
    }
}

/// FNV-1a, continued from `sum`. It runs in constants, and has 31 bits so that it fits any word.
pub const fn hash(sum: u32, text: &str) -> u32 {
    let (mut sum, mut bytes) = (sum.rotate_left(7) ^ 0x811c_9dc5, text.as_bytes());
    while let [byte, rest @ ..] = bytes {
        (sum, bytes) = ((sum ^ *byte as u32).wrapping_mul(0x0100_0193), rest);
    }
    sum >> 1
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

/// Implements [`Byte`]. It takes every variant of each enum, in any order.
macro_rules! bytes {
    ($($type:ident: $($variant:ident)*;)*) => {$(
        // SAFETY: the size is asserted, and a gap in the values would index past the names.
        unsafe impl $crate::words::Byte for $type {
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

pub(crate) use bytes;

bytes! {
    DType: Bool U8 I8 U16 I16 U32 I32 U64 I64 F16 BF16 F32 F64 F8E4M3FN F8E4M3FNUZ F8E5M2
        F8E5M2FNUZ F8E8M0 F4E2M1 U4 I4 U2 I2;
    UnaryOp: Neg Abs Sign Not Floor Ceil Round Sqrt Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan
        Tanh Erf Sigmoid Gelu GeluTanh;
    BinaryOp: Add Sub Mul Div Rem Pow Min Max And Or Xor Shl Shr Eq Lt Le;
    Rounding: Once Twice;
    Combine: Add Mul Min Max;
    ReduceOp: Sum Mean Product Min Max ArgMin ArgMax;
}

//! Scalar operations, with the meaning that every back end must give them.
//!
//! No operation traps. Integer arithmetic wraps. A cast from a float to an integer rounds toward
//! zero and saturates, with NaN giving 0; a cast between integers wraps; a cast to `bool` is
//! `x != 0`.

/// A function of one element. Only the first four are defined on integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[expect(missing_docs, reason = "the others are libm's functions of the same name")]
pub enum UnaryOp {
    Neg,
    Abs,
    /// -1, 0 or 1. NaN stays NaN.
    Sign,
    /// Logical on `bool` and bitwise on integers.
    Not,
    Floor,
    Ceil,
    /// To the nearest integer, with ties to even.
    Round,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Tanh,
    Erf,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// `x / 2 * (1 + erf(x / sqrt(2)))`.
    Gelu,
    /// `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3)))`.
    GeluTanh,
}

/// A function of two elements of one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum BinaryOp {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`. Integers round toward zero, and give 0 when `b` is 0.
    Div,
    /// The remainder with the sign of `a`. Integers give 0 when `b` is 0.
    Rem,
    /// C's `pow`. An integer to a negative power is `1 / a^-b` under `Div`'s rules, exactly.
    Pow,
    /// The lesser, or NaN if either is NaN.
    Min,
    /// The greater, or NaN if either is NaN.
    Max,
    /// Bitwise, on integers and `bool`.
    And,
    /// Bitwise, on integers and `bool`.
    Or,
    /// Bitwise, on integers and `bool`.
    Xor,
    /// `a << b`, or 0 when `b` is negative or not less than the type's width.
    Shl,
    /// `a >> b`, arithmetic on signed types. Such a `b` as `Shl` rejects shifts every bit out.
    Shr,
    /// `a == b`, as a `bool`.
    Eq,
    /// `a < b`, as a `bool`.
    Lt,
    /// `a <= b`, as a `bool`.
    Le,
}

impl BinaryOp {
    /// Whether the result is a `bool`, whatever the operands are.
    pub const fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Lt | Self::Le)
    }

    /// Whether the operands can be swapped.
    pub const fn is_commutative(self) -> bool {
        use BinaryOp::*;
        matches!(self, Add | Mul | Min | Max | And | Or | Xor | Eq)
    }
}

/// An associative way to merge two elements, as the [`BinaryOp`] of the same name does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Combine {
    /// Starts from 0.
    Add,
    /// Starts from 1.
    Mul,
    /// Starts from infinity, or the type's greatest value.
    Min,
    /// Starts from minus infinity, or the type's least value.
    Max,
}

impl Combine {
    /// The same function as a binary operation.
    pub const fn binary(self) -> BinaryOp {
        match self {
            Self::Add => BinaryOp::Add,
            Self::Mul => BinaryOp::Mul,
            Self::Min => BinaryOp::Min,
            Self::Max => BinaryOp::Max,
        }
    }
}

/// What a reduction computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum ReduceOp {
    /// The sum.
    Sum,
    /// The sum over the count, for floats.
    Mean,
    /// The product.
    Product,
    /// The least element.
    Min,
    /// The greatest element.
    Max,
    /// The `i64` index of the first least element. A NaN beats every number.
    ArgMin,
    /// The `i64` index of the first greatest element. A NaN beats every number.
    ArgMax,
}

impl ReduceOp {
    /// How two candidates merge.
    pub const fn combine(self) -> Combine {
        match self {
            Self::Sum | Self::Mean => Combine::Add,
            Self::Product => Combine::Mul,
            Self::Min | Self::ArgMin => Combine::Min,
            Self::Max | Self::ArgMax => Combine::Max,
        }
    }

    /// Whether the result is a position and not a value.
    pub const fn gives_index(self) -> bool {
        matches!(self, Self::ArgMin | Self::ArgMax)
    }
}

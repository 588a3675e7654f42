//! The meaning of each scalar operation. Results are exact or in `f64`; the caller rounds or wraps.

use std::cmp::Ordering;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use crate::ir::{BinaryOp, Combine, DType, Scalar, UnaryOp};

pub(crate) fn unary(op: UnaryOp, dtype: DType, x: Scalar) -> Scalar {
    let x = match (op, x) {
        (UnaryOp::Not, Scalar::Int(x)) if dtype == DType::Bool => return Scalar::Int(1 - x),
        (UnaryOp::Not, Scalar::Int(x)) => return Scalar::Int(!x),
        (UnaryOp::Neg, Scalar::Int(x)) => return Scalar::Int(-x),
        (UnaryOp::Abs, Scalar::Int(x)) => return Scalar::Int(x.abs()),
        (UnaryOp::Sign, Scalar::Int(x)) => return Scalar::Int(x.signum()),
        _ => x.to_f64(),
    };
    // libm gives the same bits on every machine that builds a model.
    Scalar::Float(match op {
        UnaryOp::Neg => -x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Sign if x == 0.0 => 0.0,
        UnaryOp::Sign => x.signum(),
        UnaryOp::Not => unreachable!("`not` is not defined on floats"),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Round => x.round_ties_even(),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Exp => libm::exp(x),
        UnaryOp::Expm1 => libm::expm1(x),
        UnaryOp::Log => libm::log(x),
        UnaryOp::Log1p => libm::log1p(x),
        UnaryOp::Sin => libm::sin(x),
        UnaryOp::Cos => libm::cos(x),
        UnaryOp::Tan => libm::tan(x),
        UnaryOp::Asin => libm::asin(x),
        UnaryOp::Acos => libm::acos(x),
        UnaryOp::Atan => libm::atan(x),
        UnaryOp::Tanh => libm::tanh(x),
        UnaryOp::Erf => libm::erf(x),
        UnaryOp::Sigmoid => 1.0 / (1.0 + libm::exp(-x)),
        UnaryOp::Gelu => 0.5 * x * (1.0 + libm::erf(x * FRAC_1_SQRT_2)),
        UnaryOp::GeluTanh => {
            0.5 * x * (1.0 + libm::tanh(FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)))
        }
    })
}

pub(crate) fn binary(op: BinaryOp, dtype: DType, a: Scalar, b: Scalar) -> Scalar {
    match (op, a, b) {
        (BinaryOp::Eq, ..) => (a == b).into(),
        (BinaryOp::Lt, ..) => (a < b).into(),
        (BinaryOp::Le, ..) => (a <= b).into(),
        (_, Scalar::Int(a), Scalar::Int(b)) => {
            Scalar::Int(integer(op, 8 * dtype.size() as i128, a, b))
        }
        _ => Scalar::Float(float(op, a.to_f64(), b.to_f64())),
    }
}

fn integer(op: BinaryOp, width: i128, a: i128, b: i128) -> i128 {
    let shift = if (0..width).contains(&b) { b } else { width };
    match op {
        BinaryOp::Add => a.wrapping_add(b),
        BinaryOp::Sub => a.wrapping_sub(b),
        BinaryOp::Mul => a.wrapping_mul(b),
        BinaryOp::Div => a.checked_div(b).unwrap_or(0),
        BinaryOp::Rem => a.checked_rem(b).unwrap_or(0),
        BinaryOp::Pow if b < 0 && a.abs() != 1 => 0,
        BinaryOp::Pow => (0..64).rev().fold(1, |power: i128, bit| {
            power.wrapping_mul(power).wrapping_mul(if b.abs() >> bit & 1 == 1 { a } else { 1 })
        }),
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::Shl => a << shift,
        BinaryOp::Shr => a >> shift,
        BinaryOp::Eq | BinaryOp::Lt | BinaryOp::Le => unreachable!("comparisons come first"),
    }
}

fn float(op: BinaryOp, a: f64, b: f64) -> f64 {
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a / b,
        BinaryOp::Rem => a % b,
        BinaryOp::Pow => libm::pow(a, b),
        BinaryOp::Min | BinaryOp::Max if a.is_nan() || b.is_nan() => f64::NAN,
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
        _ => unreachable!("{op:?} is not defined on floats"),
    }
}

/// What merging no elements gives.
pub(crate) fn identity(op: Combine, dtype: DType) -> Scalar {
    match op {
        Combine::Add => Scalar::Int(0).cast(dtype),
        Combine::Mul => Scalar::Int(1).cast(dtype),
        Combine::Min => Scalar::highest(dtype),
        Combine::Max => Scalar::lowest(dtype),
    }
}

/// Merges the elements in turn.
pub(super) fn merge(op: Combine, dtype: DType, elements: impl Iterator<Item = Scalar>) -> Scalar {
    elements.fold(identity(op, dtype), |total, x| binary(op.binary(), dtype, total, x))
}

/// The usual order, with NaN above every number.
pub(super) fn order(a: Scalar, b: Scalar) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.to_f64().is_nan().cmp(&b.to_f64().is_nan()))
}

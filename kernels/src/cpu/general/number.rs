//! One element of any type.

use core::cmp::Ordering;
use core::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use half::{bf16, f16};

use super::Context;
use crate::narrow::Format;
use crate::params::View;
use crate::{BinaryOp, Combine, DType, UnaryOp};

/// The bits of an `f64`, or of an integer extended to 64 bits. Its user knows the type.
/// Without `FLOATS`, it takes a float's bits for an unsigned integer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Number<const FLOATS: bool = true>(pub u64);

impl<const FLOATS: bool> From<f64> for Number<FLOATS> {
    fn from(value: f64) -> Self {
        Self(value.to_bits())
    }
}

impl<const FLOATS: bool> Number<FLOATS> {
    pub fn float(self) -> f64 {
        f64::from_bits(self.0)
    }

    /// # Safety
    /// `from` points to an element of this type.
    #[inline]
    pub unsafe fn load(dtype: DType, from: *const u8) -> Self {
        // SAFETY: each arm reads one element as wide as `dtype`, which `from` has by the contract.
        unsafe {
            match dtype {
                DType::Bool => Self((*from != 0).into()),
                DType::U8 => Self((*from).into()),
                DType::I8 => Self(*from.cast::<i8>() as u64),
                DType::U16 => Self((*from.cast::<u16>()).into()),
                DType::I16 => Self(*from.cast::<i16>() as u64),
                DType::U32 => Self((*from.cast::<u32>()).into()),
                DType::I32 => Self(*from.cast::<i32>() as u64),
                DType::U64 | DType::I64 | DType::F64 => Self(*from.cast()),
                DType::F16 | DType::BF16 if !FLOATS => Self((*from.cast::<u16>()).into()),
                DType::F32 if !FLOATS => Self((*from.cast::<u32>()).into()),
                _ if !FLOATS => Self::wrapped(dtype, (*from).into()),
                DType::F16 => (*from.cast::<f16>()).to_f64().into(),
                DType::BF16 => (*from.cast::<bf16>()).to_f64().into(),
                DType::F32 => f64::from(*from.cast::<f32>()).into(),
                _ => Self::decoded(dtype, *from),
            }
        }
    }

    /// # Safety
    /// `to` points to an element of this type.
    #[inline]
    pub unsafe fn store(self, dtype: DType, to: *mut u8) {
        // SAFETY: each arm writes one element as wide as `dtype`, which `to` has by the contract.
        unsafe {
            match dtype {
                DType::Bool => *to = (self.0 != 0).into(),
                DType::U8 | DType::I8 => *to = self.0 as u8,
                DType::U16 | DType::I16 => *to.cast() = self.0 as u16,
                DType::U32 | DType::I32 => *to.cast() = self.0 as u32,
                DType::U64 | DType::I64 | DType::F64 => *to.cast() = self.0,
                _ if !FLOATS => {
                    *to = self.0 as u8 & u8::MAX >> 8u32.saturating_sub(dtype.bits() as u32)
                }
                DType::F16 => *to.cast() = f16::from_f64(self.float()),
                DType::BF16 => *to.cast() = bf16::from_f64(self.float()),
                DType::F32 => *to.cast() = self.float() as f32,
                _ => *to = self.encoded(dtype),
            }
        }
    }

    /// The value of a narrow type's code.
    #[inline(never)]
    fn decoded(dtype: DType, code: u8) -> Self {
        Format::of(dtype)
            .map_or(Self::wrapped(dtype, code.into()), |float| float.decode(code).into())
    }

    /// A narrow type's code for this value.
    #[inline(never)]
    fn encoded(self, dtype: DType) -> u8 {
        let low_bits = self.0 as u8 & u8::MAX >> (8 - dtype.bits());
        Format::of(dtype).map_or(low_bits, |float| float.encode(self.float()))
    }

    /// An integer with the low bits of `bits`.
    #[inline]
    fn wrapped(dtype: DType, bits: u64) -> Self {
        let unused = if dtype == DType::Bool { 63 } else { 64 - dtype.bits() };
        match dtype.is_signed() {
            true => Self(((bits << unused) as i64 >> unused) as u64),
            false => Self(bits << unused >> unused),
        }
    }

    #[inline]
    pub fn cast(self, from: DType, to: DType) -> Self {
        let value = match from {
            _ if !FLOATS && to == DType::Bool => return Self((self.0 != 0).into()),
            _ if !FLOATS => return Self::wrapped(to, self.0),
            _ if from.is_float() => self.float(),
            _ if to.is_integer() => return Self::wrapped(to, self.0),
            DType::U64 => self.0 as f64,
            // Vectors can convert these, and not 64 bits.
            DType::Bool | DType::I32 => (self.0 as i32).into(),
            _ => self.0 as i64 as f64,
        };
        let unused = 64 - to.bits();
        match to {
            DType::Bool => Self((value != 0.0).into()),
            DType::F16 => f16::from_f64(value).to_f64().into(),
            DType::BF16 => bf16::from_f64(value).to_f64().into(),
            DType::F32 => f64::from(value as f32).into(),
            DType::F64 => value.into(),
            _ if to.is_float() => Self::decoded(to, Self::from(value).encoded(to)),
            _ if to.is_signed() => {
                Self((value as i64).clamp(i64::MIN >> unused, i64::MAX >> unused) as u64)
            }
            _ => Self((value as u64).min(u64::MAX >> unused)),
        }
    }

    /// An integer as an index, which counts from the end if it is negative.
    pub fn index(self, dtype: DType, length: usize) -> i64 {
        match self.0 as i64 {
            index @ 0.. => index,
            index if dtype.is_signed() => index + length as i64,
            _ => i64::MAX,
        }
    }

    /// What merging no elements gives.
    pub fn identity(op: Combine, dtype: DType) -> Self {
        if !FLOATS {
            let least = u64::from(dtype.is_signed()) << (dtype.bits() - 1);
            let bits = [0, 1, !least, least][op as usize];
            return Self::wrapped(dtype, bits);
        }
        let value = match op {
            Combine::Add => 0.0,
            Combine::Mul => 1.0,
            Combine::Min => f64::INFINITY,
            Combine::Max if dtype == DType::Bool => 0.0,
            Combine::Max => f64::NEG_INFINITY,
        };
        Self::from(value).cast(DType::F64, dtype)
    }

    pub fn is_nan(self, dtype: DType) -> bool {
        FLOATS && dtype.is_float() && self.float().is_nan()
    }

    #[inline]
    fn compare(self, dtype: DType, other: Self) -> Option<Ordering> {
        match dtype {
            _ if FLOATS && dtype.is_float() => self.float().partial_cmp(&other.float()),
            DType::U64 => Some(self.0.cmp(&other.0)),
            _ => Some((self.0 as i64).cmp(&(other.0 as i64))),
        }
    }

    /// The usual order, with NaN above every number.
    #[inline]
    pub fn order(self, dtype: DType, other: Self) -> Ordering {
        self.compare(dtype, other).unwrap_or_else(|| self.is_nan(dtype).cmp(&other.is_nan(dtype)))
    }

    /// Floats are left unrounded.
    #[inline(always)]
    pub fn merge(self, op: Combine, dtype: DType, other: Self) -> Self {
        let keeps = |wanted| self.is_nan(dtype) || self.compare(dtype, other) == Some(wanted);
        match op {
            Combine::Add if FLOATS && dtype.is_float() => (self.float() + other.float()).into(),
            Combine::Mul if FLOATS && dtype.is_float() => (self.float() * other.float()).into(),
            Combine::Add if dtype == DType::Bool => Self(self.0 | other.0),
            Combine::Add => Self::wrapped(dtype, self.0.wrapping_add(other.0)),
            Combine::Mul => Self::wrapped(dtype, self.0.wrapping_mul(other.0)),
            Combine::Min if keeps(Ordering::Less) => self,
            Combine::Max if keeps(Ordering::Greater) => self,
            Combine::Min | Combine::Max => other,
        }
    }

    /// Floats are left unrounded.
    pub fn unary(self, op: UnaryOp, dtype: DType) -> Self {
        if FLOATS && dtype.is_float() {
            return float_unary(op, self.float()).into();
        }
        let negative = dtype.is_signed() && (self.0 as i64) < 0;
        let bits = match op {
            UnaryOp::Not => !self.0,
            UnaryOp::Sign if negative => u64::MAX,
            UnaryOp::Sign => self.0.min(1),
            UnaryOp::Abs if !negative => self.0,
            _ => self.0.wrapping_neg(),
        };
        Self::wrapped(dtype, bits)
    }

    /// `dtype` is that of the operands. Floats are left unrounded.
    #[inline(always)]
    pub fn binary(self, op: BinaryOp, dtype: DType, other: Self) -> Self {
        let holds =
            |test: fn(Ordering) -> bool| Self(self.compare(dtype, other).is_some_and(test).into());
        match op {
            BinaryOp::Add => self.merge(Combine::Add, dtype, other),
            BinaryOp::Mul => self.merge(Combine::Mul, dtype, other),
            BinaryOp::Min => self.merge(Combine::Min, dtype, other),
            BinaryOp::Max => self.merge(Combine::Max, dtype, other),
            BinaryOp::Eq => holds(Ordering::is_eq),
            BinaryOp::Lt => holds(Ordering::is_lt),
            BinaryOp::Le => holds(Ordering::is_le),
            _ if !FLOATS || dtype.is_integer() || dtype == DType::Bool => {
                Self::wrapped(dtype, integer_binary(op, dtype, self.0, other.0))
            }
            BinaryOp::Sub => (self.float() - other.float()).into(),
            BinaryOp::Div => (self.float() / other.float()).into(),
            BinaryOp::Rem => libm::fmod(self.float(), other.float()).into(),
            _ => libm::pow(self.float(), other.float()).into(),
        }
    }
}

#[inline(always)]
fn integer_binary(op: BinaryOp, dtype: DType, a: u64, b: u64) -> u64 {
    let (signed, shifts_out) = (dtype.is_signed(), b >= 8 * dtype.size() as u64);
    match op {
        BinaryOp::Div | BinaryOp::Rem if b == 0 => 0,
        BinaryOp::Div if signed => (a as i64).wrapping_div(b as i64) as u64,
        BinaryOp::Div => a / b,
        BinaryOp::Rem if signed => (a as i64).wrapping_rem(b as i64) as u64,
        BinaryOp::Rem => a % b,
        BinaryOp::Pow if signed && (b as i64) < 0 && (a as i64).unsigned_abs() != 1 => 0,
        // Of a negative exponent only the parity matters by now.
        BinaryOp::Pow => (0..64 - b.leading_zeros()).rev().fold(1, |power: u64, bit| {
            power.wrapping_mul(power).wrapping_mul(if b >> bit & 1 == 1 { a } else { 1 })
        }),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::Shr if signed => (a as i64 >> b.min(63)) as u64,
        BinaryOp::Shl | BinaryOp::Shr if shifts_out => 0,
        BinaryOp::Shl => a << b,
        BinaryOp::Shr => a >> b,
        _ => a.wrapping_sub(b),
    }
}

fn float_unary(op: UnaryOp, x: f64) -> f64 {
    match op {
        UnaryOp::Neg | UnaryOp::Not => -x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Sign if x == 0.0 => 0.0,
        UnaryOp::Sign => x.signum(),
        UnaryOp::Floor => libm::floor(x),
        UnaryOp::Ceil => libm::ceil(x),
        UnaryOp::Round => libm::rint(x),
        UnaryOp::Sqrt => libm::sqrt(x),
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
            let inner = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x);
            0.5 * x * (1.0 + libm::tanh(inner))
        }
    }
}

impl Context<'_> {
    /// # Safety
    /// The view is one of this step's and has an address, and the index lies within its shape.
    #[inline(always)]
    pub(super) unsafe fn get_as<const FLOATS: bool, const RANK: usize>(
        &self,
        view: &View<RANK>,
        index: [usize; RANK],
    ) -> Number<FLOATS> {
        // SAFETY: the inspection found each element of the view in the arena or the weights,
        // aligned.
        unsafe { Number::load(view.dtype.get(), self.element(view, index)) }
    }

    /// # Safety
    /// As for [`Self::get_as`].
    #[inline(always)]
    pub(super) unsafe fn get<const RANK: usize>(
        &self,
        view: &View<RANK>,
        index: [usize; RANK],
    ) -> Number {
        // SAFETY: the contract is the same.
        unsafe { self.get_as(view, index) }
    }

    /// # Safety
    /// As for [`Self::get_as`], and the view is `written`, with that element by this part.
    #[inline(always)]
    pub(super) unsafe fn set_as<const FLOATS: bool, const RANK: usize>(
        &self,
        view: &View<RANK>,
        index: [usize; RANK],
        to: Number<FLOATS>,
    ) {
        // SAFETY: the inspection found each element of a written view in the arena, aligned.
        unsafe { to.store(view.dtype.get(), self.element(view, index)) }
    }

    /// # Safety
    /// As for [`Self::set_as`].
    #[inline(always)]
    pub(super) unsafe fn set<const RANK: usize>(
        &self,
        view: &View<RANK>,
        index: [usize; RANK],
        to: Number,
    ) {
        // SAFETY: the contract is the same.
        unsafe { self.set_as(view, index, to) }
    }
}

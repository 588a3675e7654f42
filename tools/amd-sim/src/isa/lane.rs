//! Lifts a function of one lane's values to an operation on whole registers.
//!
//! The function's signature gives the types of the instruction's operands.

use super::vectorised;
use crate::isa::wave::{Row, join};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Absent,
    /// One bit of a scalar register for each lane.
    Mask,
    B16,
    F16,
    B32,
    F32,
    U64,
    I64,
    F64,
}

impl Type {
    pub fn words(self) -> usize {
        if matches!(self, Self::U64 | Self::I64 | Self::F64) { 2 } else { 1 }
    }

    pub fn is_short(self) -> bool {
        matches!(self, Self::B16 | Self::F16)
    }
}

/// An `f16`, as bits.
#[derive(Clone, Copy)]
pub struct Half(pub u16);

impl Half {
    /// Without branches, unlike the `half` crate's, so that loops of it vectorise.
    #[inline(always)]
    pub fn to_f32(self) -> f32 {
        const BIAS_DIFFERENCE: f32 = f32::from_bits((127 + 112) << 23);
        let (sign, size) = (u32::from(self.0 & 0x8000) << 16, u32::from(self.0 & 0x7fff) << 13);
        let special = if size >= 0x7c00 << 13 { 0x7f80_0000 } else { 0 };
        f32::from_bits((f32::from_bits(size) * BIAS_DIFFERENCE).to_bits() | special | sign)
    }

    pub fn from_f32(value: f32) -> Self {
        Self(half::f16::from_f32_const(value).to_bits())
    }
}

/// A value that a lane holds in the low bits of a pair of registers.
pub trait Lane: Copy + 'static {
    const TYPE: Type;
    fn from_bits(bits: u64) -> Self;
    fn bits(self) -> u64;
}

macro_rules! lanes {
    ($($type:ty: $name:ident, $from:expr, $to:expr;)*) => {$(
        impl Lane for $type {
            const TYPE: Type = Type::$name;
            #[inline(always)]
            fn from_bits(bits: u64) -> Self {
                ($from as fn(u64) -> Self)(bits)
            }
            #[inline(always)]
            fn bits(self) -> u64 {
                ($to as fn(Self) -> u64)(self)
            }
        }
    )*};
}

lanes! {
    (): Absent, |_| (), |()| 0;
    bool: Mask, |bits| bits as u32 != 0, u64::from;
    u16: B16, |bits| bits as u16, u64::from;
    i16: B16, |bits| bits as i16, |x| (x as u16).into();
    Half: F16, |bits| Half(bits as u16), |x| x.0.into();
    u32: B32, |bits| bits as u32, u64::from;
    i32: B32, |bits| bits as i32, |x| (x as u32).into();
    f32: F32, |bits| f32::from_bits(bits as u32), |x| x.to_bits().into();
    u64: U64, |bits| bits, |x| x;
    i64: I64, |bits| bits as i64, |x| x as u64;
    f64: F64, f64::from_bits, f64::to_bits;
}

/// What an operation gives: a value, or a value and a flag. A comparison gives `((), flag)`.
pub trait Outcome {
    type Value: Lane;
    const FLAGGED: bool;
    fn split(self) -> (Self::Value, bool);
}

impl<T: Lane> Outcome for T {
    type Value = T;
    const FLAGGED: bool = false;
    #[inline(always)]
    fn split(self) -> (T, bool) {
        (self, false)
    }
}

impl<T: Lane> Outcome for (T, bool) {
    type Value = T;
    const FLAGGED: bool = true;
    #[inline(always)]
    fn split(self) -> (T, bool) {
        self
    }
}

/// The low and the high words of each lane's value.
pub type Pair = [Row; 2];

/// What an operation gave in each lane.
pub struct Results {
    pub values: Pair,
    pub flags: u64,
}

type Loop = dyn Fn([&Pair; 4], usize, &mut Results) + Send + Sync;

pub struct Operation {
    pub sources: [Type; 4],
    pub result: Type,
    pub flagged: bool,
    /// Applies it to this many lanes.
    pub apply: Box<Loop>,
}

impl Operation {
    pub fn arity(&self) -> usize {
        self.sources.iter().filter(|&&source| source != Type::Absent).count()
    }
}

#[inline(always)]
fn get<T: Lane>(pair: &Pair, lane: usize) -> T {
    T::from_bits(join(pair[0][lane], if T::TYPE.words() == 2 { pair[1][lane] } else { 0 }))
}

pub fn quaternary<A: Lane, B: Lane, C: Lane, D: Lane, R: Outcome>(
    function: impl Fn(A, B, C, D) -> R + Send + Sync + 'static,
) -> Operation {
    let apply = move |[a, b, c, d]: [&Pair; 4], lanes: usize, results: &mut Results| {
        vectorised(|| {
            results.flags = 0;
            for first in [0, 32].into_iter().take(lanes / 32) {
                // A local copy cannot alias the sources, which would stop the loop vectorising.
                let (mut values, mut flags) = ([[0; 32]; 2], 0);
                for (at, lane) in (first..first + 32).enumerate() {
                    let outcome = function(get(a, lane), get(b, lane), get(c, lane), get(d, lane));
                    let (value, flag) = outcome.split();
                    (values[0][at], values[1][at]) =
                        (value.bits() as u32, (value.bits() >> 32) as u32);
                    flags |= u32::from(flag) << at;
                }
                for (row, words) in results.values.iter_mut().zip(&values[..R::Value::TYPE.words()])
                {
                    row[first..first + 32].copy_from_slice(words);
                }
                results.flags |= u64::from(flags) << first;
            }
        });
    };
    Operation {
        sources: [A::TYPE, B::TYPE, C::TYPE, D::TYPE],
        result: R::Value::TYPE,
        flagged: R::FLAGGED,
        apply: Box::new(apply),
    }
}

pub fn ternary<A: Lane, B: Lane, C: Lane, R: Outcome>(
    function: impl Fn(A, B, C) -> R + Send + Sync + 'static,
) -> Operation {
    quaternary(move |a, b, c, ()| function(a, b, c))
}

pub fn binary<A: Lane, B: Lane, R: Outcome>(
    function: impl Fn(A, B) -> R + Send + Sync + 'static,
) -> Operation {
    quaternary(move |a, b, (), ()| function(a, b))
}

pub fn unary<A: Lane, R: Outcome>(function: impl Fn(A) -> R + Send + Sync + 'static) -> Operation {
    quaternary(move |a, (), (), ()| function(a))
}

/// A comparison such as `lt` or `nge`, of the values that `key` gives.
pub fn comparison<T: Lane, K: PartialOrd>(
    predicate: &str,
    key: impl Fn(T) -> K + Send + Sync + 'static,
) -> Option<Operation> {
    // In the order of the opcodes, whose bits are: less, equal, greater and unordered.
    const PREDICATES: [&str; 16] = [
        "f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq",
        "nlt", "t",
    ];
    let predicate = if predicate == "ne" { "lg" } else { predicate };
    let bits = PREDICATES.iter().position(|&name| name == predicate)?;
    let [less, equal, greater, unordered] = [1, 2, 4, 8].map(|bit| bits & bit != 0);
    Some(binary(move |a, b| {
        let (a, b) = (key(a), key(b));
        let (below, same, above) = (a < b, a == b, a > b);
        ((), less & below | equal & same | greater & above | unordered & !(below | same | above))
    }))
}

//! Real scales as multipliers and shifts, worked out in the precisions that LiteRT uses.

use crate::Result;
use crate::error::{bail, ensure};
use crate::ir::{DType, Graph, Rescale, Rounding, Tensor, Value};

/// Code `q` of `dtype` stands for `(q - zero) * scale`.
#[derive(Clone, Copy, PartialEq)]
pub struct Scaling {
    pub dtype: DType,
    pub scale: f32,
    pub zero: i32,
}

/// The clamp that ends an operator.
#[derive(Clone, Copy, PartialEq)]
pub struct Activation(pub f32, pub f32);

impl Activation {
    pub const NONE: Self = Self(f32::NEG_INFINITY, f32::INFINITY);

    /// The one with this number in `ActivationFunctionType`.
    pub fn numbered(code: u8) -> Result<Self> {
        Ok(match code {
            0 => Self::NONE,
            1 => Self(0.0, f32::INFINITY),
            2 => Self(-1.0, 1.0),
            3 => Self(0.0, 6.0),
            _ => bail!("it cannot have the fused activation {code}"),
        })
    }

    /// Of numbers that are not quantised.
    pub fn apply(self, graph: &mut Graph, x: Value) -> Result<Value> {
        match self {
            Self::NONE => Ok(x),
            Self(0.0, f32::INFINITY) => graph.relu(x),
            Self(low, high) => graph.clamp(x, low, high),
        }
    }
}

impl Scaling {
    /// A rescale that gives these codes.
    pub fn target(self, activation: Activation, rounding: Rounding) -> Rescale {
        let all = Rescale::to(self.dtype, rounding);
        let code = |x: f32| {
            let code = f64::from((x / self.scale).round()) + f64::from(self.zero);
            code.clamp(all.low.into(), all.high.into()) as i32
        };
        Rescale { zero: self.zero, low: code(activation.0), high: code(activation.1), ..all }
    }

    /// A rescale that takes these codes, with so many bits of fraction, to `i32`.
    pub fn source(self, lift: u8) -> Rescale {
        Rescale { from_zero: self.zero, lift, ..Rescale::to(DType::I32, Rounding::Twice) }
    }

    /// The codes less their zero, as `i32`.
    pub fn centred(self, graph: &mut Graph, codes: Value) -> Result<Value> {
        Multiplier::ONE.apply(graph, codes, self.source(0))
    }
}

/// `value / 2^31 * 2^shift`.
#[derive(Clone, Copy)]
pub struct Multiplier {
    pub value: i32,
    pub shift: i32,
}

impl Multiplier {
    pub const ONE: Self = Self::power(0);

    /// Two to this power.
    pub const fn power(exponent: i32) -> Self {
        Self { value: 1 << 30, shift: exponent + 1 }
    }

    /// The nearest to a real number.
    pub fn of(real: impl Into<f64>) -> Result<Self> {
        let real: f64 = real.into();
        ensure!((0.0..2_147_483_647.5).contains(&real), "its scales give the factor {real:e}");
        let (fraction, shift) = libm::frexp(real);
        Ok(match i32::try_from((fraction * 2_147_483_648.0).round() as i64) {
            Err(_) if shift >= -32 => Self::power(shift),
            Ok(value) if shift >= -31 => Self { value, shift },
            _ => Self { value: 0, shift: 0 },
        })
    }

    /// The nearest to the product of some scales over that of others.
    pub fn ratio(above: &[f32], below: &[f32]) -> Result<Self> {
        let product = |all: &[f32]| all.iter().copied().map(f64::from).product::<f64>();
        Self::of(product(above) / product(below))
    }

    /// The same with 15 bits, as sums of 64 bits are rescaled.
    pub fn shortened(self) -> Self {
        Self { value: self.value.saturating_add(1 << 15) >> 16 << 16, ..self }
    }

    pub fn apply(self, graph: &mut Graph, x: Value, rescale: Rescale) -> Result<Value> {
        Self::apply_each(graph, x, (&[self], &[]), rescale)
    }

    /// With a tensor of multipliers of this shape, which broadcasts.
    pub fn apply_each(
        graph: &mut Graph,
        x: Value,
        (all, shape): (&[Self], &[usize]),
        rescale: Rescale,
    ) -> Result<Value> {
        let (values, shifts): (Vec<i32>, Vec<i32>) =
            all.iter().map(|it| (it.value, it.shift)).unzip();
        ensure!(shifts.iter().all(|shift| shift.abs() < 32), "its scales are too far apart");
        let by = [values, shifts].map(|list| graph.constant(Tensor::new(shape, &list)));
        graph.rescale(x, by, rescale)
    }
}

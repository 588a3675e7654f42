//! The softmax, and its logarithm.

use super::tables::Segments;
use super::{Call, Single};
use crate::Result;
use crate::error::ensure;
use crate::import::formula::formula;
use crate::import::tflite::fixed::in_integers;
use crate::import::tflite::scales::Multiplier;
use crate::ir::{BinaryOp, DType, Graph, Op, ReduceOp, Rescale, Rounding, Tensor, Value};

pub const OPERATORS: &[(&str, Single)] = &[("LOG_SOFTMAX", log_softmax), ("SOFTMAX", softmax)];

/// How the distance of a byte below its row's greatest becomes a number with five whole bits.
struct Distances {
    by: Multiplier,
    /// The greatest that has an exponential other than 0.
    radius: i32,
}

impl Distances {
    fn new(step: f64) -> Result<Self> {
        let by = Multiplier::of((step * f64::from(1 << 26)).min(i32::MAX.into()))?;
        ensure!(by.shift > 0, "its input's scale is too small");
        Ok(Self { by, radius: (31 << 26) >> by.shift })
    }

    fn apply(&self, graph: &mut Graph, below: Value) -> Result<Value> {
        let x = formula(graph, [below], |[below]| -below.min(f64::from(self.radius)))?;
        self.by.apply(graph, x, Rescale::to(DType::I32, Rounding::Twice))
    }

    /// The table that [`Op::CodeSoftmax`] takes.
    fn exponentials(&self, graph: &mut Graph) -> Result<Value> {
        let count = (self.radius + 2).min(256);
        let below = graph.constant(Tensor::from_scalars(DType::I32, &[count as usize], 0..count));
        let x = self.apply(graph, below)?;
        formula(graph, [x, below], |[x, below]| {
            x.exp_of_negative(5, 32).when(below.le(f64::from(self.radius)), 0.0)
        })
    }
}

fn softmax(call: &mut Call<'_>) -> Result<Value> {
    let (x, beta) = (call.input(0)?, call.option(0, 0f32)?);
    if !call.is_quantised() {
        let scaled = call.graph.binary_scalar(BinaryOp::Mul, x, beta)?;
        return call.graph.softmax(scaled, -1);
    }
    let from = call.scaling(0)?;
    if from.dtype == DType::I16 {
        return of_halves(call.graph, x, from.scale * beta);
    }
    let table =
        Distances::new(f64::from(beta) * f64::from(from.scale))?.exponentials(call.graph)?;
    call.graph.push(Op::CodeSoftmax(call.output()?.dtype()?), &[x, table])
}

/// Of 16-bit codes that are `step` apart.
fn of_halves(graph: &mut Graph, codes: Value, step: f32) -> Result<Value> {
    const RANGE: f64 = 65_535.0;
    let table =
        |from, function: fn(f64) -> f64| Segments::new(from, (2.0 / RANGE, 0), function, |x| x);
    let greatest = graph.reduce(ReduceOp::Max, codes, &[-1], true)?;
    let distance = in_integers(graph, [codes, greatest], DType::I32, |[x, greatest]| x - greatest)?;
    let to = Rescale { zero: 32_767, ..Rescale::to(DType::I16, Rounding::Twice) };
    let x = Multiplier::of(f64::from(step) / (10.0 / RANGE))?.apply(graph, distance, to)?;
    let exponentials = table((10.0 / RANGE, 32_767), libm::exp).look_up(graph, x)?;
    let terms = graph.cast(exponentials, DType::I32)?;
    let (sums, zeros) =
        graph.reduce(ReduceOp::Sum, terms, &[-1], true).and_then(|it| graph.normalised(it))?;
    let fraction = in_integers(graph, [sums], DType::I16, |[sum]| {
        ((sum.shr(13) + 1.0).shr(1) - 98_304.0).min(32_767.0)
    })?;
    let factor = table((1.0 / RANGE, -32_768), |x| 1.0 / (1.0 + x)).look_up(graph, fraction)?;
    in_integers(graph, [exponentials, factor, zeros], DType::I16, |[x, factor, zeros]| {
        ((x * factor).binary(BinaryOp::Shr, 30.0 - zeros) + 1.0).shr(1).clamp(0.0, 32_767.0)
    })
}

fn log_softmax(call: &mut Call<'_>) -> Result<Value> {
    if !call.is_quantised() {
        return call.same_as("LogSoftmax", &[]);
    }
    let (codes, from, to) = call.codes()?;
    ensure!(from.dtype.size() == 1, "it cannot take {}", from.dtype);
    let (graph, distances) = (&mut *call.graph, Distances::new(from.scale.into())?);
    let table = distances.exponentials(graph)?;
    let [below, _, sums] = graph.exponential_sums(codes, table)?;
    let (x, log) =
        (distances.apply(graph, below)?, formula(graph, [sums], |[sums]| sums.fixed_log())?);
    // A distance counts only while its difference from the logarithm fits.
    let Multiplier { value, shift } = distances.by;
    let lowest = graph.binary_scalar(BinaryOp::Add, log, i32::MIN)?;
    let back = Multiplier::of(2f64.powi(31 - shift) / f64::from(value))?;
    let lowest = back.apply(graph, lowest, Rescale::to(DType::I32, Rounding::Twice))?;
    // The output always counts 16ths down from its greatest code.
    let Rescale { low, high, .. } = Rescale::to(to.dtype, Rounding::Twice);
    in_integers(graph, [below, x, log, lowest], to.dtype, |[below, x, log, lowest]| {
        let counts = lowest.lt(-below) & below.le(f64::from(distances.radius));
        ((x - log).halved(22) + f64::from(high))
            .clamp(low.into(), high.into())
            .when(counts, f64::from(low))
    })
}

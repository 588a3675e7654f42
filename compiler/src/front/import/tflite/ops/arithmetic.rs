//! Functions of two tensors.

use super::tables::exponent;
use super::{Call, Single};
use crate::Result;
use crate::error::ensure;
use crate::import::formula::formula;
use crate::import::tflite::scales::{Activation, Multiplier, Scaling};
use crate::ir::{BinaryOp, DType, Graph, Rounding, UnaryOp, Value};

pub const OPERATORS: &[(&str, Single)] = &[
    ("ADD", |call| sum(call, BinaryOp::Add)),
    ("ADD_N", sum_all),
    ("ATAN2", angle),
    ("BITWISE_XOR", |call| plain(call, BinaryOp::Xor)),
    ("DIV", quotient),
    ("EQUAL", |call| compare(call, "Equal")),
    ("FLOOR_DIV", |call| call.same_as("FloorDiv", &[])),
    ("FLOOR_MOD", |call| call.same_as("FloorMod", &[])),
    ("GREATER", |call| compare(call, "Greater")),
    ("GREATER_EQUAL", |call| compare(call, "GreaterEqual")),
    ("LESS", |call| compare(call, "Less")),
    ("LESS_EQUAL", |call| compare(call, "LessEqual")),
    ("LOGICAL_AND", |call| plain(call, BinaryOp::And)),
    ("LOGICAL_OR", |call| plain(call, BinaryOp::Or)),
    ("MAXIMUM", |call| plain(call, BinaryOp::Max)),
    ("MINIMUM", |call| plain(call, BinaryOp::Min)),
    ("MUL", product),
    ("NOT_EQUAL", |call| compare(call, "NotEqual")),
    ("POW", |call| call.on_plain_numbers("Pow")),
    ("RIGHT_SHIFT", shift_right),
    ("SELECT", |call| call.same_as("Select", &[])),
    ("SELECT_V2", |call| call.same_as("SelectV2", &[])),
    ("SQUARED_DIFFERENCE", squared_difference),
    ("SUB", |call| sum(call, BinaryOp::Sub)),
];

fn plain(call: &mut Call<'_>, op: BinaryOp) -> Result<Value> {
    call.graph.binary(op, call.input(0)?, call.input(1)?)
}

fn activated(call: &mut Call<'_>, op: BinaryOp) -> Result<Value> {
    let y = plain(call, op)?;
    call.activation(0)?.apply(call.graph, y)
}

/// Codes as `i32` on one scale, and what a unit of that is, before they gain `lift` bits.
pub fn aligned(
    graph: &mut Graph,
    terms: &[(Value, Scaling)],
    lift: u8,
) -> Result<(Vec<Value>, f64)> {
    let unit = f64::from(2.0 * terms.iter().map(|it| it.1.scale).fold(0.0, f32::max));
    let term = |&(codes, from): &(Value, Scaling)| {
        Multiplier::of(f64::from(from.scale) / unit)?.apply(graph, codes, from.source(lift))
    };
    Ok((terms.iter().map(term).collect::<Result<_>>()?, unit))
}

/// The codes of an `i32` that counts `unit / 2^lift`.
pub fn from_units(
    call: &mut Call<'_>,
    x: Value,
    (unit, lift): (f64, u8),
    bounds: Activation,
) -> Result<Value> {
    let to = call.output()?.scaling()?;
    let by = Multiplier::of(unit / f64::from(to.scale * (1 << lift) as f32))?;
    by.apply(call.graph, x, to.target(bounds, Rounding::Twice))
}

fn terms(call: &Call<'_>, count: usize) -> Result<Vec<(Value, Scaling)>> {
    (0..count).map(|at| Ok((call.input(at)?, call.scaling(at)?))).collect()
}

fn sum(call: &mut Call<'_>, op: BinaryOp) -> Result<Value> {
    if !call.is_quantised() {
        return activated(call, op);
    }
    let (terms, to, bounds) = (terms(call, 2)?, call.output()?.scaling()?, call.activation(0)?);
    let exponents = [terms[0].1, terms[1].1, to].map(|it| exponent(it.scale));
    if let (DType::I16, 1.., [Some(a), Some(b), Some(result)]) =
        (to.dtype, call.option(1, 1u8)?, exponents)
    {
        // Powers of two need only shifts.
        ensure!(a.max(b) == result && a.min(b) > result - 16, "its scales are too far apart");
        let [x, y] = [0, 1].map(|at| call.graph.cast(terms[at].0, DType::I32));
        let total = formula(call.graph, [x?, y?], |[x, y]| {
            x.halved(result - a).binary(op, y.halved(result - b))
        })?;
        return Multiplier::ONE.apply(call.graph, total, to.target(bounds, Rounding::Twice));
    }
    let lift = if to.dtype == DType::I16 { 15 } else { 20 };
    let (terms, unit) = aligned(call.graph, &terms, lift)?;
    let total = call.graph.binary(op, terms[0], terms[1])?;
    from_units(call, total, (unit, lift), bounds)
}

fn sum_all(call: &mut Call<'_>) -> Result<Value> {
    if !call.is_quantised() {
        return call.same_as("AddN", &[]);
    }
    let (terms, unit) = aligned(call.graph, &terms(call, call.inputs.len())?, 20)?;
    let total = call.with_as("AddN", &terms, &[])?;
    from_units(call, total, (unit, 20), Activation::NONE)
}

fn squared_difference(call: &mut Call<'_>) -> Result<Value> {
    if !call.is_quantised() {
        return call.same_as("SquaredDifference", &[]);
    }
    let lift = if call.scaling(0)?.dtype == DType::I16 { 0 } else { 7 };
    let (terms, unit) = aligned(call.graph, &terms(call, 2)?, lift)?;
    let square = call.with_as("SquaredDifference", &terms, &[])?;
    from_units(call, square, (unit * unit, 2 * lift), Activation::NONE)
}

/// Both inputs less their zeros, and their scales.
fn centred(call: &mut Call<'_>) -> Result<([Value; 2], [f32; 2])> {
    let (a, b) = (call.scaling(0)?, call.scaling(1)?);
    let operands = [a.centred(call.graph, call.input(0)?)?, b.centred(call.graph, call.input(1)?)?];
    Ok((operands, [a.scale, b.scale]))
}

fn product(call: &mut Call<'_>) -> Result<Value> {
    if !call.is_quantised() {
        return activated(call, BinaryOp::Mul);
    }
    let (([a, b], scales), to) = (centred(call)?, call.output()?.scaling()?);
    let (product, rescale) =
        (call.graph.mul(a, b)?, to.target(call.activation(0)?, Rounding::Twice));
    Multiplier::ratio(&scales, &[to.scale])?.apply(call.graph, product, rescale)
}

fn quotient(call: &mut Call<'_>) -> Result<Value> {
    if !call.is_quantised() {
        return activated(call, BinaryOp::Div);
    }
    let (([a, b], scales), to) = (centred(call)?, call.output()?.scaling()?);
    let by = Multiplier::ratio(&[scales[0]], &[scales[1], to.scale])?;
    let graph = &mut *call.graph;
    let a = formula(graph, [a, b], |[a, b]| a.when(b.ge(0.0), -a))?;
    let (b, zeros) = graph.unary(UnaryOp::Abs, b).and_then(|b| graph.normalised(b))?;
    let inverse = graph.fixed_reciprocal(b, 32).and_then(|half| graph.saturating_double(half))?;
    let room = formula(graph, [a], |[a]| a.when(a.ge(0.0), !a).leading_zeros() - 1.0)?;
    let unscaled =
        formula(graph, [a, inverse, room], |[a, inverse, room]| a.rescaled(inverse, room))?;
    let shift = formula(graph, [zeros, room], |[zeros, room]| {
        (zeros - room + f64::from(by.shift - 31)).clamp(-31.0, 31.0)
    })?;
    let multiplier = graph.scalar(DType::I32, by.value);
    call.graph.rescale(
        unscaled,
        [multiplier, shift],
        to.target(call.activation(0)?, Rounding::Twice),
    )
}

fn compare(call: &mut Call<'_>, name: &str) -> Result<Value> {
    // LiteRT orders 16-bit codes as they are.
    if !call.is_quantised()
        || call.scaling(0)?.dtype == DType::I16 && !matches!(name, "Equal" | "NotEqual")
    {
        return call.same_as(name, &[]);
    }
    let mut sides = Vec::new();
    for (codes, from) in terms(call, 2)? {
        sides.push(Multiplier::of(from.scale)?.apply(call.graph, codes, from.source(8))?);
    }
    call.with_as(name, &sides, &[])
}

fn shift_right(call: &mut Call<'_>) -> Result<Value> {
    let [x, count] = call.operands()?;
    let count = call.graph.clamp(count, 0, call.graph.dtype(x).bits() - 1)?;
    call.graph.binary(BinaryOp::Shr, x, count)
}

fn angle(call: &mut Call<'_>) -> Result<Value> {
    use std::f64::consts::PI;
    let operands = call.operands()?;
    formula(call.graph, operands, |[y, x]| {
        // A reciprocal shows the sign of a zero.
        let [is_left, is_below] = [x, y].map(|it| it.lt(0.0) | (1.0 / it).lt(0.0));
        let slope = (y / x).when(!y.eq(0.0), y).unary(UnaryOp::Atan);
        (slope + y.number(-PI).when(is_below, PI)).when(is_left, slope)
    })
}

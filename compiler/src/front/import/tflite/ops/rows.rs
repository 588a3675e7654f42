//! Reductions, running sums and norms.

use super::arithmetic::{aligned, from_units};
use super::pools::window_sums;
use super::{Call, Single};
use crate::Result;
use crate::error::ensure;
use crate::import::formula::formula;
use crate::import::tensorflow::Setting;
use crate::import::tflite::scales::{Activation, Multiplier};
use crate::ir::{DType, Op, PoolKind, ReduceOp, Rescale, Rounding, Tensor, Value, WindowAxis};

pub const OPERATORS: &[(&str, Single)] = &[
    ("ARG_MAX", |call| position(call, "ArgMax")),
    ("ARG_MIN", |call| position(call, "ArgMin")),
    ("CUMSUM", running_sum),
    ("L2_NORMALIZATION", normalise),
    ("LOCAL_RESPONSE_NORMALIZATION", normalise_locally),
    ("MEAN", |call| total(call, "Mean")),
    ("REDUCE_ALL", |call| reduce(call, "All")),
    ("REDUCE_ANY", |call| reduce(call, "Any")),
    ("REDUCE_MAX", |call| reduce(call, "Max")),
    ("REDUCE_MIN", |call| reduce(call, "Min")),
    ("REDUCE_PROD", |call| call.refuse_codes().and_then(|()| reduce(call, "Prod"))),
    ("SUM", |call| total(call, "Sum")),
];

fn position(call: &mut Call<'_>, name: &str) -> Result<Value> {
    let positions = call.same_as(name, &[])?;
    call.graph.cast(positions, call.output()?.dtype()?)
}

/// The axes of a reduction, ascending. A file may name one twice.
fn axes(call: &mut Call<'_>) -> Result<Vec<usize>> {
    let (x, listed) = (call.input(0)?, call.integers(1)?);
    let axes = listed.into_iter().map(|axis| call.graph.axis(x, axis as isize));
    Ok(axes.collect::<Result<std::collections::BTreeSet<_>>>()?.into_iter().collect())
}

fn reduce(call: &mut Call<'_>, name: &str) -> Result<Value> {
    reduce_value(call, name, call.input(0)?)
}

fn reduce_value(call: &mut Call<'_>, name: &str, x: Value) -> Result<Value> {
    let axes = axes(call)?;
    let axes = call.graph.constant(Tensor::from_scalars(DType::I32, &[axes.len()], axes));
    call.with_as(name, &[x, axes], &[("keep_dims", call.flag_setting(0)?)])
}

fn total(call: &mut Call<'_>, name: &str) -> Result<Value> {
    if !call.is_quantised() {
        return reduce(call, name);
    }
    let ((codes, from, to), axes) = (call.codes()?, axes(call)?);
    let (shape, centred) = (call.graph.shape(codes).to_vec(), from.centred(call.graph, codes)?);
    let mut sums = reduce_value(call, "Sum", centred)?;
    let (result, count) =
        (call.graph.shape(sums).to_vec(), axes.iter().map(|&axis| shape[axis]).product::<usize>());
    ensure!(!shape.contains(&0), "it has no elements to take");
    if let (Some(&first), Some(&last)) = (axes.first(), axes.last())
        && last - first + 1 == axes.len()
        && let inner @ 2.. = shape[last + 1..].iter().product()
    {
        // Neighbouring axes with channels after them are one window.
        let column =
            call.graph.reshape(codes, &[shape[..first].iter().product(), count, 1, inner])?;
        sums = window_sums(call.graph, column, [count, 1].map(WindowAxis::new).into(), from.zero)?;
    }
    let mut by = Multiplier::ratio(&[from.scale], &[to.scale])?;
    if name == "Mean" {
        let shift = (count.ilog2() as i32).min(32).min(31 + by.shift);
        by = Multiplier {
            value: ((i64::from(by.value) << shift) / count as i64) as i32,
            shift: by.shift - shift,
        };
    }
    let y = by.apply(call.graph, sums, to.target(Activation::NONE, Rounding::Twice))?;
    call.graph.reshape(y, &result)
}

fn running_sum(call: &mut Call<'_>) -> Result<Value> {
    let settings: [(&str, Setting); 2] =
        [("exclusive", call.flag_setting(0)?), ("reverse", call.flag_setting(1)?)];
    if !call.is_quantised() {
        return call.same_as("Cumsum", &settings);
    }
    let (codes, from, _) = call.codes()?;
    let (terms, unit) = aligned(call.graph, &[(codes, from)], 20)?;
    let sums = call.with_as("Cumsum", &[terms[0], call.input(1)?], &settings)?;
    from_units(call, sums, (unit, 20), Activation::NONE)
}

fn normalise(call: &mut Call<'_>) -> Result<Value> {
    let mut x = call.input(0)?;
    if call.is_quantised() {
        x = call.scaling(0)?.centred(call.graph, x)?;
    }
    let squares = call.graph.mul(x, x)?;
    let sums = call.graph.reduce(ReduceOp::Sum, squares, &[-1], true)?;
    if !call.is_quantised() {
        return formula(call.graph, [x, sums], |[x, sums]| x / sums.sqrt().max(1e-6));
    }
    // The output always counts 128ths.
    let dtype = call.output()?.dtype()?;
    ensure!(dtype.size() == 1, "it cannot give {dtype}");
    let y = formula(call.graph, [x, sums], |[x, sums]| {
        let [multiplier, shift] = sums.inverse_root();
        match dtype {
            DType::U8 => x.shl(7).rescaled(multiplier, shift) + 128.0,
            _ => x.rescaled(multiplier, shift + 7.0),
        }
    })?;
    Multiplier::ONE.apply(call.graph, y, Rescale::to(dtype, Rounding::Twice))
}

fn normalise_locally(call: &mut Call<'_>) -> Result<Value> {
    let (x, squares) = (call.input(0)?, call.on_plain_numbers("Square")?);
    let (shape, radius) = (call.shape::<4>(0)?, call.option(0, 0i32)?.max(0) as usize);
    let radius = radius.min(shape[3]);
    let window =
        vec![WindowAxis { before: radius, after: radius, ..WindowAxis::new(2 * radius + 1) }];
    let columns = call.graph.reshape_inferring(squares, &[-1, shape[3] as i64, 1])?;
    let sums = call.graph.push(Op::Pool { kind: PoolKind::Sum, window }, &[columns])?;
    let sums = call.graph.reshape(sums, &shape)?;
    let [bias, alpha, beta] =
        [call.option(1, 0f32)?, call.option(2, 0f32)?, call.option(3, 0f32)?].map(f64::from);
    formula(call.graph, [x, sums], |[x, sums]| x * (bias + alpha * sums).pow(-beta))
}

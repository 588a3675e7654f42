//! Pools.

use super::{Call, Single};
use crate::Result;
use crate::error::ensure;
use crate::import::tflite::scales::Multiplier;
use crate::ir::{DType, Graph, Op, PoolKind, Rescale, Rounding, Tensor, UnaryOp, Value, Window};

pub const OPERATORS: &[(&str, Single)] =
    &[("AVERAGE_POOL_2D", average), ("L2_POOL_2D", root_mean_square), ("MAX_POOL_2D", greatest)];

fn window(call: &Call<'_>) -> Result<Window> {
    let [_, height, width, _] = call.shape(0)?;
    Ok(vec![
        call.window(height, [call.count(4, 0)?, call.count(2, 0)?, 1])?,
        call.window(width, [call.count(3, 0)?, call.count(1, 0)?, 1])?,
    ])
}

fn greatest(call: &mut Call<'_>) -> Result<Value> {
    let (window, bounds) = (window(call)?, call.activation(5)?);
    let y = call.graph.push(Op::Pool { kind: PoolKind::Max, window }, &[call.input(0)?])?;
    if !call.is_quantised() {
        return bounds.apply(call.graph, y);
    }
    let to = Rescale { zero: 0, ..call.output()?.scaling()?.target(bounds, Rounding::Twice) };
    if to == Rescale::to(to.dtype, to.rounding) {
        Ok(y)
    } else {
        Multiplier::ONE.apply(call.graph, y, to)
    }
}

fn mean(call: &mut Call<'_>, x: Value) -> Result<Value> {
    let (window, x) = (window(call)?, call.graph.move_axis(x, -1, 1)?);
    let y = call.graph.average_pool(x, &window, crate::Rounding::Floor, false)?;
    call.graph.move_axis(y, 1, -1)
}

fn root_mean_square(call: &mut Call<'_>) -> Result<Value> {
    let squares = call.on_plain_numbers("Square")?;
    let y = mean(call, squares).and_then(|y| call.graph.unary(UnaryOp::Sqrt, y))?;
    call.activation(5)?.apply(call.graph, y)
}

/// The `i32` sum of the codes in each window, less `zero` for each.
pub fn window_sums(graph: &mut Graph, codes: Value, window: Window, zero: i32) -> Result<Value> {
    let groups = graph.shape(codes)[3];
    let ones = graph.full(DType::I8, &[groups, window[0].size, window[1].size, 1], 1)?;
    let sums =
        graph.push(Op::QuantisedConv { window, groups, zeros: [zero, 0] }, &[codes, ones])?;
    graph.cast(sums, DType::I32)
}

fn average(call: &mut Call<'_>) -> Result<Value> {
    const MOST_PIXELS: usize = 1 << 22;
    let (x, bounds) = (call.input(0)?, call.activation(5)?);
    if !call.is_quantised() {
        return mean(call, x).and_then(|y| bounds.apply(call.graph, y));
    }
    let (window, sizes) = (window(call)?, call.shape::<4>(0)?);
    let mut sums = window_sums(call.graph, x, window.clone(), 0)?;
    let shape = call.graph.shape(sums).to_vec();
    ensure!(
        shape[1] * shape[2] <= MOST_PIXELS,
        "{shape:?} is over the limit of {MOST_PIXELS} pixels"
    );
    let [high, wide] = [0, 1].map(|axis| {
        let own = window[axis];
        let end = |at: usize| (at * own.stride + own.size).min(own.before + sizes[axis + 1]);
        let count = |at: usize| end(at).saturating_sub((at * own.stride).max(own.before)).max(1);
        Vec::from_iter(
            (0..if own.before + own.after == 0 { 1 } else { shape[axis + 1] }).map(count),
        )
    });
    let counts =
        Vec::from_iter(high.iter().flat_map(|high| wide.iter().map(move |wide| high * wide)));
    let (shape, to) = ([high.len(), wide.len(), 1], call.output()?.scaling()?);
    let to = Rescale { zero: 0, ..to.target(bounds, Rounding::Once) };
    if counts.iter().all(|count| count << to.dtype.bits() < 1 << 29) {
        // A multiplier just over the reciprocal sends each tie away from zero, and moves nothing else.
        let over = |&count: &usize| {
            let bits = count.next_power_of_two().ilog2();
            Multiplier {
                value: ((1u64 << (30 + bits)) / count as u64) as i32 + 1,
                shift: 1 - bits as i32,
            }
        };
        return Multiplier::apply_each(
            call.graph,
            sums,
            (&Vec::from_iter(counts.iter().map(over)), &shape),
            to,
        );
    }
    let counts = call.graph.constant(Tensor::from_scalars(DType::I32, &shape, counts));
    sums = crate::import::formula::formula(call.graph, [sums, counts], |[sum, count]| {
        (sum + count.shr(1) * sum.clamp(-1.0, 1.0)) / count
    })?;
    Multiplier::ONE.apply(call.graph, sums, to)
}

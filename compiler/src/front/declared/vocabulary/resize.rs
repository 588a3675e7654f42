//! Giving the spatial dimensions a chosen size.

use super::{Call, Operation};
use crate::declared::interpreter::Flow;
use crate::declared::problems::unknown;
use crate::declared::value::Val;
use crate::error::ensure;
use crate::ir::{DType, Graph, ReduceOp, Tensor, TensorType, Value};
use crate::{Error, Result};

pub(super) const OPERATIONS: &[Operation] = &[
    Operation(
        "adaptive_avg_pool|adaptive_avg_pool1d|adaptive_avg_pool2d",
        "x size|output_size",
        |call| adaptive_pool(call, ReduceOp::Mean),
    ),
    Operation(
        "adaptive_max_pool|adaptive_max_pool1d|adaptive_max_pool2d",
        "x size|output_size",
        |call| adaptive_pool(call, ReduceOp::Max),
    ),
    Operation("interpolate|upsample", "x size scale|scale_factor mode align_corners", interpolate),
];

fn adaptive_pool(call: &mut Call, op: ReduceOp) -> Flow<Val> {
    let x = call.x()?;
    let inputs = call.spatial(x)?;
    let sizes: Option<Vec<usize>> = call.per_axis("size", inputs.len())?;
    let sizes = sizes.ok_or_else(|| call.interpreter.missing_argument(call.callee, "size"))?;
    call.give(|graph| {
        ensure!(sizes.iter().chain(&inputs).all(|&size| size > 0), "a pool cannot be empty");
        if sizes.iter().all(|&size| size == 1) {
            return graph.reduce(op, x, &(2..).take(sizes.len()).collect::<Vec<_>>(), true);
        }
        (2..).zip(sizes).try_fold(x, |x, (axis, size)| pool_axis(graph, op, x, axis, size))
    })
}

/// Reduces `size` stretches of an axis, which overlap unless they divide it.
fn pool_axis(graph: &mut Graph, op: ReduceOp, x: Value, axis: isize, size: usize) -> Result<Value> {
    let mut shape = graph.shape(x).to_vec();
    let input = shape[axis as usize];
    if input.is_multiple_of(size) {
        shape.splice(axis as usize..=axis as usize, [size, input / size]);
        let stretches = graph.reshape(x, &shape)?;
        return graph.reduce(op, stretches, &[axis + 1], false);
    }
    ensure!(size <= 1024, "an adaptive pool to over 1024 outputs must divide its input");
    let stretch = |at: usize| {
        let part = graph.narrow(x, axis, at * input / size..((at + 1) * input).div_ceil(size))?;
        graph.reduce(op, part, &[axis], true)
    };
    let parts = (0..size).map(stretch).collect::<Result<Vec<_>>>()?;
    graph.concat(&parts, axis)
}

/// The size of each output axis, and the distance in the input from one output to the next.
fn targets(call: &mut Call, inputs: &[usize]) -> Flow<Vec<(usize, f64)>> {
    let to_size = |(to, &from): (usize, &usize)| (to, from as f64 / to as f64);
    let by_scale = |(by, &from): (f64, &usize)| ((from as f64 * by) as usize, 1.0 / by);
    match (call.per_axis("size", inputs.len())?, call.per_axis("scale", inputs.len())?) {
        (Some(sizes), None) => Ok(sizes.into_iter().zip(inputs).map(to_size).collect()),
        (None, Some(scales)) => Ok(scales.into_iter().zip(inputs).map(by_scale).collect()),
        _ => Err(call.reject("scale", Error::new("give either `size` or `scale`"))),
    }
}

fn interpolate(call: &mut Call) -> Flow<Val> {
    const MODES: &[&str] = &["nearest", "linear", "bilinear", "trilinear"];
    let x = call.x()?;
    let inputs = call.spatial(x)?;
    let (mode, corners) = (call.or("mode", MODES[0].to_owned())?, call.or("align_corners", false)?);
    if !MODES.contains(&mode.as_str()) {
        return Err(
            call.reject("mode", unknown(format!("there is no mode `{mode}`"), &mode, MODES))
        );
    }
    let (targets, nearest) = (targets(call, &inputs)?, mode == "nearest");
    if nearest && corners {
        let error = Error::new("`align_corners` has no effect on the mode `nearest`");
        return Err(
            call.reject("align_corners", error.with_help("remove it, or name a linear `mode`"))
        );
    }
    call.give(|graph| {
        (2..).zip(targets).try_fold(x, |x, (axis, (size, step))| {
            let input = graph.shape(x)[axis as usize];
            ensure!(input > 0 && (1..1 << 20).contains(&size), "cannot resize {input} to {size}");
            let outputs = (0..size).map(|at| at as f64);
            if nearest && size.is_multiple_of(input) && step * size as f64 == input as f64 {
                graph.repeat_each(x, axis, size / input)
            } else if nearest {
                // PyTorch rounds this product to `f32`, which decides the ties.
                take(graph, x, axis, outputs.map(|at| (at as f32 * step as f32).into()))
            } else if corners {
                let step = (input - 1) as f64 / (size - 1).max(1) as f64;
                blend(graph, x, axis, outputs.map(|at| at * step).collect())
            } else {
                blend(
                    graph,
                    x,
                    axis,
                    outputs.map(|at| ((at + 0.5) * step - 0.5).max(0.0)).collect(),
                )
            }
        })
    })
}

/// The elements at or before these positions of an axis, and the last one for those past its end.
fn take(
    graph: &mut Graph,
    x: Value,
    axis: isize,
    positions: impl ExactSizeIterator<Item = f64>,
) -> Result<Value> {
    let last = (graph.shape(x)[axis as usize] - 1) as f64;
    let positions = positions.map(|at| at.min(last));
    let indices = graph.constant(Tensor::from_scalars(DType::I64, &[positions.len()], positions));
    graph.gather(x, indices, axis)
}

/// The values between the elements on either side of these positions of an axis.
fn blend(graph: &mut Graph, x: Value, axis: isize, positions: Vec<f64>) -> Result<Value> {
    let TensorType { dtype, shape } = graph.ty(x).clone();
    ensure!(dtype.is_float(), "linear interpolation needs floats, not {dtype}");
    let before = take(graph, x, axis, positions.iter().copied())?;
    let after = take(graph, x, axis, positions.iter().map(|at| at + 1.0))?;
    let mut line = vec![1; shape.len()];
    line[axis as usize] = positions.len();
    let shares = positions.iter().map(|at| at.fract());
    let shares = graph.constant(Tensor::from_scalars(dtype, &line, shares));
    let rise = graph.sub(after, before)?;
    let rise = graph.mul(rise, shares)?;
    graph.add(before, rise)
}

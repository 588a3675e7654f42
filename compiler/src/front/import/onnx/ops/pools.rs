//! Pooling and unpooling.

use super::Operator::{self, Many, One};
use super::convolutions::{Padding, given_window, padding, spatial, window};
use super::{line, reshape_like};
use crate::error::ensure;
use crate::import::formula::{formula, widened};
use crate::import::onnx::node::{MAX_TABLE, Node};
use crate::import::onnx::tensor::sizes;
use crate::ir::{DType, Graph, Layout, ReduceOp, Value, Window, WindowAxis};
use crate::{Result, Rounding};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(match name {
        "MaxPool" => Many(max_pool),
        "AveragePool" => One(|g, node| average_pool(g, node, node.input(0)?)),
        "LpPool" => One(|g, node| {
            let (window, rounding) = geometry(g, node, node.input(0)?)?;
            norm_pool(g, node, |g, powers| g.sum_pool(powers, &window, rounding))
        }),
        "GlobalAveragePool" => One(|g, node| global(g, node.input(0)?, ReduceOp::Mean)),
        "GlobalMaxPool" => One(|g, node| global(g, node.input(0)?, ReduceOp::Max)),
        "GlobalLpPool" => One(|g, node| norm_pool(g, node, |g, x| global(g, x, ReduceOp::Sum))),
        "MaxUnpool" => One(max_unpool),
        _ => return None,
    })
}

fn geometry(g: &Graph, node: &Node, x: Value) -> Result<(Window, Rounding)> {
    let window = window(g, node, x, &node.require::<Vec<usize>>("kernel_shape")?)?;
    let rounds_up =
        node.get("ceil_mode", false)? && !matches!(padding(node)?, Padding::Same { .. });
    Ok((window, if rounds_up { Rounding::Ceil } else { Rounding::Floor }))
}

pub(super) fn average_pool(g: &mut Graph, node: &Node, x: Value) -> Result<Value> {
    let (window, rounding) = geometry(g, node, x)?;
    // The divisors are counted tap by tap.
    for (axis, input) in window.iter().zip(spatial(g, x)?) {
        let taps = ((axis.before + input + axis.after).saturating_sub(axis.reach()) / axis.stride
            + 1)
        .saturating_mul(axis.size);
        ensure!(taps <= 4 * MAX_TABLE, "{taps} taps along one axis are too many");
    }
    g.average_pool(x, &window, rounding, node.get("count_include_pad", false)?)
}

pub(super) fn global(g: &mut Graph, x: Value, op: ReduceOp) -> Result<Value> {
    let axes: Vec<isize> = (2..g.rank(x) as isize).collect();
    g.reduce(op, x, &axes, true)
}

fn norm_pool(
    g: &mut Graph,
    node: &Node,
    sum: impl FnOnce(&mut Graph, Value) -> Result<Value>,
) -> Result<Value> {
    let input = node.input(0)?;
    let order =
        if node.opset < 2 { node.get("p", 2.0)? } else { node.get::<usize>("p", 2)? as f64 };
    let x = widened(g, input)?;
    let powers = formula(g, [x], |[x]| x.abs().pow(order))?;
    let sums = sum(g, powers)?;
    formula(g, [sums], |[sums]| sums.pow(1.0 / order)).and_then(|y| g.cast(y, g.dtype(input)))
}

fn max_pool(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let (window, rounding) = geometry(g, node, x)?;
    let y = g.max_pool(x, &window, rounding)?;
    let by_columns = node.get("storage_order", false)?;
    if !node.wants(1) {
        return Ok(vec![y]);
    }
    let positions = element_positions(g, node, x, by_columns)?;
    let (values, positions) =
        (windows(g, node, x, y, &window)?, windows(g, node, positions, y, &window)?);
    let winners = g.reduce(ReduceOp::ArgMax, values, &[-1], true)?;
    let indices = g.gather_elements(positions, winners, -1)?;
    Ok(vec![y, reshape_like(g, indices, y)?])
}

/// The position of each element of `x`, with the spatial axes reversed if `by_columns`.
fn element_positions(g: &mut Graph, node: &Node, x: Value, by_columns: bool) -> Result<Value> {
    let shape = g.shape(x).to_vec();
    let mut strides = Layout::dense(&shape).strides;
    if by_columns {
        (2..shape.len())
            .for_each(|axis| strides[axis] = shape[2..axis].iter().product::<usize>() as isize);
    }
    let mut positions = g.scalar(DType::I64, 0);
    for (axis, (&size, stride)) in shape.iter().zip(strides).enumerate() {
        let offsets =
            node.table(g, DType::I64, &line(shape.len(), axis, size), |at| at * stride as usize)?;
        positions = g.add(positions, offsets)?;
    }
    Ok(positions)
}

/// The taps behind each element of `pooled`, along a new last axis. A tap in the padding repeats
/// the nearest real one, so that the first greatest tap is never in the padding.
fn windows(
    g: &mut Graph,
    node: &Node,
    mut x: Value,
    pooled: Value,
    window: &[WindowAxis],
) -> Result<Value> {
    let shape = g.shape(pooled).to_vec();
    for (at, axis) in window.iter().enumerate().rev() {
        let input = g.shape(x)[2 + at];
        let sources = node.table(g, DType::I64, &[shape[2 + at], axis.size], |entry| {
            let (start, tap) = (entry / axis.size * axis.stride, entry % axis.size);
            let first = axis.before.saturating_sub(start).div_ceil(axis.dilation);
            let last = (axis.before + input).saturating_sub(start + 1) / axis.dilation;
            (start + tap.min(last).max(first) * axis.dilation) - axis.before
        })?;
        x = g.gather(x, sources, 2 + at as isize)?;
    }
    let outputs = (0..window.len()).map(|at| 2 + 2 * at);
    let order: Vec<usize> = (0..2).chain(outputs.clone()).chain(outputs.map(|at| at + 1)).collect();
    let x = g.transpose(x, &order)?;
    g.flatten(x, shape.len() as isize)
}

fn max_unpool(g: &mut Graph, node: &Node) -> Result<Value> {
    let [x, indices] = node.inputs()?;
    let (inputs, window) =
        (spatial(g, x)?, given_window(node, &node.require::<Vec<usize>>("kernel_shape")?)?);
    ensure!(window.len() == inputs.len(), "the kernel does not fit {:?}", g.shape(x));
    let mut shape = g.shape(x)[..2].to_vec();
    shape.extend(window.iter().zip(inputs).map(|(axis, input)| {
        (input.saturating_sub(1) * axis.stride + axis.reach())
            .saturating_sub(axis.before + axis.after)
    }));
    if let Some(wanted) = node.list(g, "output_shape", 2)? {
        ensure!(wanted.len() == shape.len(), "{shape:?} cannot become {wanted:?}");
        shape = sizes(&wanted)?;
    }
    let (canvas, count) = (g.full(g.dtype(x), &shape, 0)?, g.ty(x).elements());
    let flat = g.reshape(canvas, &[g.ty(canvas).elements()])?;
    let indices = g.within(indices, 0..=g.ty(canvas).elements() as i64 - 1, "an index")?;
    let (indices, updates) = (g.reshape(indices, &[count, 1])?, g.reshape(x, &[count])?);
    let y = g.scatter_nd(flat, indices, updates, None)?;
    g.reshape(y, &shape)
}

//! Moves constant scales, shifts and padding into the products and norms beside them.
//!
//! This is what folds a batch norm: by now it is a multiply and an add after a convolution.

use std::ops::Range;

use super::{Rebuild, rebuild};
use crate::Result;
use crate::ir::terms::{can_merge, is_modest, largest};
use crate::ir::{BinaryOp, DType, Graph, Op, Tensor, Value, WindowAxis};

pub(super) fn absorb_constants(graph: &Graph) -> Result<Graph> {
    let is_counted = feeds_a_step(graph);
    rebuild(graph, |pass, value| match &pass.old.node(value).op {
        Op::Binary(op) if !is_counted[value.index()] => absorb(pass, *op, value),
        Op::Conv { window, groups } => absorb_padding(pass, window, *groups, value),
        _ => Ok(None),
    })
}

/// Whether each value is rounded to a whole number, or tested for equality, soon after. A sum of
/// whole numbers is exact until a factor moves into it, and then `floor` can be off by one.
fn feeds_a_step(graph: &Graph) -> Vec<bool> {
    let mut feeds = vec![false; graph.values().len()];
    for value in graph.values().rev() {
        let node = graph.node(value);
        let tests_for_nan = matches!(node.inputs[..], [a, b] if a == b);
        let passes_on = node.op.jumps() && !tests_for_nan
            || feeds[value.index()] && (node.op.is_elementwise() || node.op.is_view());
        node.inputs.iter().for_each(|x| feeds[x.index()] |= passes_on);
    }
    feeds
}

/// `x op constant`, where the constant has one value for each last-axis column.
fn absorb(pass: &mut Rebuild<'_>, op: BinaryOp, value: Value) -> Result<Option<Value>> {
    let (old, inputs) = (pass.old.node(value), pass.inputs(value));
    let (graph, x) = (&pass.new, inputs[0]);
    // Narrower weights would round, or even overflow, once they were scaled.
    let wide = matches!(old.ty.dtype, DType::F32 | DType::F64);
    if !wide
        || pass.uses(old.inputs[0]) != 1
        || graph.shape(x) != old.ty.shape
        || !is_row(graph, inputs[1])
    {
        return Ok(None);
    }
    let graph = &mut pass.new;
    match op {
        BinaryOp::Add => shift(graph, x, inputs[1]),
        BinaryOp::Mul | BinaryOp::Div if can_scale(graph, x) => {
            let one = graph.scalar_like(x, 1);
            let factor = graph.binary(op, one, inputs[1])?;
            // Greater weights could overflow where the products did not.
            let usable = magnitude(graph, factor) <= f64::from(u32::MAX);
            if usable { scale(graph, x, factor).map(Some) } else { Ok(None) }
        }
        _ => Ok(None),
    }
}

fn is_row(graph: &Graph, x: Value) -> bool {
    let leading = graph.shape(x).split_last().map(|(_, leading)| leading);
    graph.constant_of(x).is_some()
        && leading.is_some_and(|leading| leading.iter().all(|&size| size == 1))
}

/// A product on known weights, or a norm with a known scale and bias.
fn has_weights(graph: &Graph, x: Value) -> bool {
    let node = graph.node(x);
    matches!(node.op, Op::MatMul | Op::Conv { .. } | Op::Norm { .. })
        && node.inputs[1..].iter().all(|&weight| graph.constant_of(weight).is_some())
}

/// The layer and the bias, if `x` is their sum.
fn biased(graph: &Graph, x: Value) -> Option<(Value, Value)> {
    graph.as_binary(BinaryOp::Add, x).filter(|&(layer, bias)| {
        has_weights(graph, layer) && is_row(graph, bias) && graph.shape(layer) == graph.shape(x)
    })
}

fn can_scale(graph: &Graph, x: Value) -> bool {
    // Packed weights would have to be unpacked, and tied ones copied.
    let layer = graph.node(biased(graph, x).map_or(x, |(layer, _)| layer));
    let is_packed = |&x: &Value| graph.constant_of(x).is_some_and(Tensor::is_packed);
    if layer.config.is_tied || layer.inputs.iter().any(is_packed) {
        return false;
    }
    let bias = match (&graph.node(x).op, biased(graph, x)) {
        (_, Some((_, bias))) => bias,
        (Op::Norm { .. }, _) if has_weights(graph, x) => graph.node(x).inputs[2],
        _ => return has_weights(graph, x),
    };
    is_modest(magnitude(graph, bias))
}

/// The greatest magnitude in a constant, or infinity if it is not known or holds a NaN.
fn magnitude(graph: &Graph, x: Value) -> f64 {
    graph.constant_of(x).map_or(f64::INFINITY, |x| largest(&x.unbroadcast().to_f64s()))
}

/// `bias + amount`, if adding that at once is as good as adding each in turn.
fn merged(graph: &mut Graph, bias: Value, amount: Value) -> Result<Option<Value>> {
    let sum = graph.add(bias, amount)?;
    let [first, second, both] = [bias, amount, sum].map(|x| magnitude(graph, x));
    let is_exact = first == 0.0 || second == 0.0;
    Ok((is_exact || is_modest(first.max(second)) && can_merge(first, second, both)).then_some(sum))
}

/// The node that computes `layer`, under its own name, with other weights.
fn with_weights(graph: &mut Graph, layer: Value, weights: &[Value]) -> Result<Value> {
    let node = graph.node(layer).clone();
    graph.set_name(node.name);
    graph.set_config(node.config);
    graph.push(node.op, &[&node.inputs[..1], weights].concat())
}

fn scale(graph: &mut Graph, x: Value, factor: Value) -> Result<Value> {
    if let Some((layer, bias)) = biased(graph, x) {
        let (layer, bias) = (scale(graph, layer, factor)?, graph.mul(bias, factor)?);
        return graph.add(layer, bias);
    }
    let factor = match graph.node(x).op {
        Op::Conv { .. } => graph.swap_axes(factor, 0, -1)?,
        Op::Norm { .. } => graph.flatten(factor, 0)?,
        _ => factor,
    };
    let mut weights = graph.node(x).inputs[1..].to_vec();
    for weight in &mut weights {
        *weight = graph.mul(*weight, factor)?;
    }
    with_weights(graph, x, &weights)
}

fn shift(graph: &mut Graph, x: Value, amount: Value) -> Result<Option<Value>> {
    if let Some((layer, bias)) = biased(graph, x) {
        return merged(graph, bias, amount)?.map(|bias| graph.add(layer, bias)).transpose();
    }
    let (Op::Norm { .. }, &[_, scale, bias]) = (&graph.node(x).op, &graph.node(x).inputs[..])
    else {
        return Ok(None);
    };
    let amount = graph.flatten(amount, 0)?;
    merged(graph, bias, amount)?.map(|bias| with_weights(graph, x, &[scale, bias])).transpose()
}

/// A convolution of zeros joined around its input pads by that much more.
fn absorb_padding(
    pass: &mut Rebuild<'_>,
    window: &[WindowAxis],
    groups: usize,
    value: Value,
) -> Result<Option<Value>> {
    let inputs = pass.inputs(value);
    let (graph, mut window) = (&mut pass.new, window.to_vec());
    let (mut x, order) = match &graph.node(inputs[0]).op {
        Op::Transpose(order) => (graph.node(inputs[0]).inputs[0], order.clone()),
        _ => (inputs[0], (0..window.len() + 2).collect()),
    };
    while let Op::Concat(axis) = graph.node(x).op
        && let Some(spatial) = order[1..=window.len()].iter().position(|&from| from == axis)
    {
        let parts = &graph.node(x).inputs;
        let mut real = (0..parts.len()).filter(|&at| graph.as_number(parts[at]) != Some(0.0));
        let (Some(at), None) = (real.next(), real.next()) else { break };
        let length =
            |zeros: &[Value]| zeros.iter().map(|&part| graph.shape(part)[axis]).sum::<usize>();
        window[spatial].before += length(&parts[..at]);
        window[spatial].after += length(&parts[at + 1..]);
        x = parts[at];
    }
    let (x, mut weights) = (graph.transpose(x, &order)?, inputs[1]);
    if graph.config().transposes.is_none() {
        for (dimension, axis) in (1..).zip(&mut window) {
            let taps = without_idle_taps(axis, graph.shape(x)[dimension])?;
            weights = graph.narrow(weights, dimension as isize, taps)?;
        }
    }
    graph.push(Op::Conv { window, groups }, &[x, weights]).map(Some)
}

/// Drops the outer taps that a wide dilation puts in the padding of every output. Gives the others.
fn without_idle_taps(axis: &mut WindowAxis, input: usize) -> Result<Range<usize>> {
    let (mut taps, last_start) = (0..axis.size, (axis.outputs(input)? - 1) * axis.stride);
    while axis.dilation > 1 && axis.size > 1 {
        if axis.before >= axis.dilation.max(last_start + 1) {
            (axis.before, taps.start) = (axis.before - axis.dilation, taps.start + 1);
        } else if axis.after >= axis.dilation && axis.reach() > axis.before + input {
            (axis.after, taps.end) = (axis.after - axis.dilation, taps.end - 1);
        } else {
            break;
        }
        axis.size -= 1;
    }
    if axis.size == 1 {
        axis.dilation = 1;
    }
    Ok(taps)
}

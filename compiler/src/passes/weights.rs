//! Moves constant scales, shifts and padding into the products and norms beside them.
//!
//! This is what folds a batch norm: by now it is a multiply and an add after a convolution.

use super::{Rebuild, rebuild};
use crate::Result;
use crate::ir::{BinaryOp, DType, Graph, Op, Value, WindowAxis};

pub(super) fn absorb_constants(graph: &Graph) -> Result<Graph> {
    rebuild(graph, |pass, value| match &pass.old.node(value).op {
        Op::Binary(op) => absorb(pass, *op, value),
        Op::Conv { window, groups } => absorb_padding(pass, window, *groups, value),
        _ => Ok(None),
    })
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
            let usable = graph
                .constant_of(factor)
                .is_some_and(|factor| factor.scalars().all(|x| x.to_f64().is_finite()));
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
    has_weights(graph, x) || biased(graph, x).is_some()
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
        let bias = graph.add(bias, amount)?;
        return graph.add(layer, bias).map(Some);
    }
    let (Op::Norm { .. }, &[_, scale, bias]) = (&graph.node(x).op, &graph.node(x).inputs[..])
    else {
        return Ok(None);
    };
    let amount = graph.flatten(amount, 0)?;
    let bias = graph.add(bias, amount)?;
    with_weights(graph, x, &[scale, bias]).map(Some)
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
    let x = graph.transpose(x, &order)?;
    graph.push(Op::Conv { window, groups }, &[x, inputs[1]]).map(Some)
}

//! Normalisation.

use super::Operator::{self, Many, One};
use super::{as_matrix, line, reductions, reshape_like, signed, size_of};
use crate::error::{bail, ensure};
use crate::import::formula::{formula, wide, widened};
use crate::import::onnx::node::Node;
use crate::ir::{DType, Graph, NormKind, ReduceOp, Value, WindowAxis};
use crate::{BatchNorm, Result, Rounding};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(match name {
        "BatchNormalization" => Many(batch_norm),
        "LayerNormalization" => Many(layer_norm),
        "RMSNormalization" | "SimplifiedLayerNormalization" => One(|g, node| {
            let [x, scale] = node.inputs()?;
            stash_type(node)?;
            let y = g.norm(NormKind::Rms, x, node.get("axis", -1)?, None, None, epsilon(node)?)?;
            let y = g.cast(y, g.dtype(scale))?;
            let y = g.mul(y, scale)?;
            reshape_like(g, y, x)
        }),
        "InstanceNormalization" => One(|g, node| {
            let [x, scale, bias] = node.inputs()?;
            g.group_norm(x, size_of(g, x, 1)?, Some(scale), Some(bias), epsilon(node)?)
        }),
        "GroupNormalization" => One(group_norm),
        "MeanVarianceNormalization" => One(standardise),
        "LpNormalization" => One(unit_length),
        "LRN" => One(local_response),
        _ => return None,
    })
}

fn epsilon(node: &Node) -> Result<f32> {
    node.get("epsilon", 1e-5)
}

/// The type of the statistics that are outputs. Those inside a norm are never narrower than `f32`
/// or its operand, so any other choice differs by rounding alone.
fn stash_type(node: &Node) -> Result<DType> {
    Ok(node.precision("stash_type")?.unwrap_or(DType::F32))
}

/// Whether a batch norm takes the statistics of its own batch.
fn is_training(node: &Node) -> Result<bool> {
    let gives_statistics = node.proto.output.iter().skip(1).any(|name| !name.is_empty());
    // The oldest form has two outputs more.
    node.wants(if node.opset < 14 { 4 } else { 2 });
    match node.opset {
        ..7 => Ok(node.attribute::<i64>("is_test")?.map_or(gives_statistics, |flag| flag == 0)),
        7..14 => Ok(gives_statistics),
        _ => node.get("training_mode", false),
    }
}

/// The mean and the variance over some axes, which stay with size 1.
fn moments(g: &mut Graph, x: Value, axes: &[isize]) -> Result<[Value; 2]> {
    let x = widened(g, x)?;
    let mean = g.reduce(ReduceOp::Mean, x, axes, true)?;
    let deviation = g.sub(x, mean)?;
    let squares = g.mul(deviation, deviation)?;
    Ok([mean, g.reduce(ReduceOp::Mean, squares, axes, true)?])
}

fn batch_norm(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let [input, parameters @ ..] = node.inputs::<5>()?;
    let dtype = wide(g.dtype(input));
    let mut x = widened(g, input)?;
    if !node.get("spatial", true)? || g.rank(x) == 1 {
        // Every element of a sample has its own statistics.
        x = as_matrix(g, x, g.rank(x).min(1))?;
    }
    let mut flat = parameters;
    for parameter in &mut flat {
        *parameter = g.cast(*parameter, dtype)?;
        *parameter = g.reshape(*parameter, &[size_of(g, x, 1)?])?;
    }
    let [scale, bias, mut mean, mut variance] = flat;
    let (mut results, momentum) = (Vec::new(), node.get("momentum", 0.9)?);
    if is_training(node)? {
        let axes: Vec<isize> = (0..g.rank(x) as isize).filter(|&axis| axis != 1).collect();
        let batch = moments(g, x, &axes)?;
        for (at, stored) in [&mut mean, &mut variance].into_iter().enumerate() {
            let current = reshape_like(g, batch[at], *stored)?;
            let running = formula(g, [*stored, current], |[old, new]| {
                old * momentum + new * (1.0 - momentum)
            })?;
            results.push(g.cast(running, g.dtype(parameters[2 + at]))?);
            *stored = current;
        }
    }
    let y = g.batch_norm(x, BatchNorm { mean, variance, scale, bias, epsilon: epsilon(node)? })?;
    let y = reshape_like(g, y, input)?;
    results.insert(0, g.cast(y, g.dtype(input))?);
    Ok(results)
}

fn layer_norm(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let ([x, scale], axis, epsilon) = (node.inputs()?, node.get("axis", -1)?, epsilon(node)?);
    let mut results =
        vec![g.norm(NormKind::Layer, x, axis, Some(scale), node.optional(2)?, epsilon)?];
    let stash = stash_type(node)?;
    if node.wants(1) || node.wants(2) {
        let axes: Vec<isize> = (g.axis(x, axis)? as isize..g.rank(x) as isize).collect();
        let [mean, variance] = moments(g, x, &axes)?;
        let inverse =
            formula(g, [variance], |[variance]| 1.0 / (variance + f64::from(epsilon)).sqrt())?;
        results.extend([g.cast(mean, stash)?, g.cast(inverse, stash)?]);
    }
    Ok(results)
}

fn group_norm(g: &mut Graph, node: &Node) -> Result<Value> {
    let ([x, mut scale, mut bias], groups) = (node.inputs()?, node.require::<usize>("num_groups")?);
    stash_type(node)?;
    // Until opset 21 there was one scale and one bias for each group.
    if node.opset < 21 && g.shape(scale) == [groups] {
        let channels = size_of(g, x, 1)? / groups.max(1);
        (scale, bias) = (g.repeat_each(scale, 0, channels)?, g.repeat_each(bias, 0, channels)?);
    }
    g.group_norm(x, groups, Some(scale), Some(bias), epsilon(node)?)
}

fn standardise(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let [mean, variance] = moments(g, x, &signed(&node.get("axes", vec![0, 2, 3])?))?;
    formula(g, [x, mean, variance], |[x, mean, variance]| (x - mean) / (variance.sqrt() + 1e-9))
}

fn unit_length(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, axis) = (node.input(0)?, node.get("axis", -1)?);
    let length = match node.get::<i64>("p", 2)? {
        1 => reductions::sum_of_sizes(g, x, &[axis])?,
        2 => reductions::length(g, x, &[axis])?,
        order => bail!("the attribute `p` must be 1 or 2, not {order}"),
    };
    formula(g, [x, length], |[x, length]| (x / length).when(!length.eq(0.0), 0.0))
}

fn local_response(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, size) = (node.input(0)?, node.require::<usize>("size")?);
    ensure!(size > 0, "the attribute `size` cannot be 0");
    let (alpha, beta) = (node.get("alpha", 1e-4)? / size as f64, node.get("beta", 0.75)?);
    let bias = node.get("bias", 1.0)?;
    // A pool slides over the channels of each pixel, as over a signal with one channel.
    let pixels = g.move_axis(x, 1, -1)?;
    let channels = size_of(g, x, 1)?;
    let mut shape = line(3, 2, channels);
    shape[0] = g.ty(x).elements() / channels.max(1);
    let signals = g.reshape(pixels, &shape)?;
    let signals = widened(g, signals)?;
    let squares = g.mul(signals, signals)?;
    let window = WindowAxis { before: (size - 1) / 2, after: size / 2, ..WindowAxis::new(size) };
    let sums = g.sum_pool(squares, &[window], Rounding::Floor)?;
    let sums = reshape_like(g, sums, pixels)?;
    let sums = g.move_axis(sums, -1, 1)?;
    formula(g, [x, sums], |[x, sums]| x / (sums * alpha + bias).pow(beta))
}

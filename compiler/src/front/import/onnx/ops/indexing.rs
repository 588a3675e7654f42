//! Gathers, scatters and other operators that work by index.

use super::Operator::{self, Many, One};
use super::{line, reshape_like, size_of, sized_by_data};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::formula::formula;
use crate::import::onnx::node::{MAX_TABLE, Node};
use crate::ir::{Combine, DType, Graph, Value};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(One(match name {
        "Gather" => gather,
        "GatherElements" => |g, node| {
            let ([data, indices], axis) = (node.inputs()?, node.get("axis", 0)?);
            check_indices(g, data, indices, axis)?;
            g.gather_elements(data, indices, axis)
        },
        "GatherND" => {
            |g, node| g.gather_nd(node.input(0)?, node.input(1)?, node.get("batch_dims", 0)?)
        }
        "Scatter" | "ScatterElements" => |g, node| {
            let ([data, indices, updates], axis) = (node.inputs()?, node.get("axis", 0)?);
            check_indices(g, data, indices, axis)?;
            g.scatter_elements(data, indices, updates, axis, reduction(node)?)
        },
        "ScatterND" => |g, node| {
            let [data, indices, updates] = node.inputs()?;
            g.scatter_nd(data, indices, updates, reduction(node)?)
        },
        "TensorScatter" => update_cache,
        "OneHot" => one_hot,
        "ReverseSequence" => reverse_sequence,
        "Compress" => return Some(Operator::Sized(compress)),
        "TopK" => return Some(Many(top_k)),
        _ => return None,
    }))
}

/// Refuses indices that are known to be out of range.
fn check_indices(g: &Graph, data: Value, indices: Value, axis: isize) -> Result<()> {
    let size = size_of(g, data, axis)? as i64;
    let known = g.constant_of(indices).map(|indices| indices.unbroadcast());
    let known = known.filter(|indices| indices.elements() <= MAX_TABLE / 256);
    match known.iter().flat_map(|indices| indices.to_i64s()).find(|at| !(-size..size).contains(at))
    {
        Some(index) => bail!("index {index} is outside axis {axis} of {:?}", g.shape(data)),
        None => Ok(()),
    }
}

fn gather(g: &mut Graph, node: &Node) -> Result<Value> {
    let ([data, indices], axis) = (node.inputs()?, node.get("axis", 0)?);
    check_indices(g, data, indices, axis)?;
    // One known index is a view, which costs nothing.
    match g.constant_of(indices).filter(|known| known.elements() == 1 && known.dtype().is_integer())
    {
        Some(known) => {
            let (shape, at) = (g.shape(data), g.axis(data, axis)?);
            let position = known.to_i64s()[0].rem_euclid(shape[at] as i64) as usize;
            let shape = [&shape[..at], known.shape(), &shape[at + 1..]].concat();
            let row = g.narrow(data, axis, position..position + 1)?;
            g.reshape(row, &shape)
        }
        None => g.gather(data, indices, axis),
    }
}

fn reduction(node: &Node) -> Result<Option<Combine>> {
    use Combine::{Add, Max, Min, Mul};
    let merges = [("add", Some(Add)), ("mul", Some(Mul)), ("min", Some(Min)), ("max", Some(Max))];
    node.choice("reduction", &[&[("none", None)], &merges[..]].concat())
}

/// Writes each batch entry's new positions into a cache, from that entry's own start.
fn update_cache(g: &mut Graph, node: &Node) -> Result<Value> {
    let [cache, update] = node.inputs()?;
    let axis = g.axis(cache, node.get("axis", -2)?)?;
    ensure!(axis > 0, "the positions cannot be along the batch's axis");
    let (length, capacity) = (size_of(g, update, axis as isize)?, g.shape(cache)[axis]);
    ensure!(length <= capacity, "{length} positions do not fit a cache of {capacity}");
    let wraps = node.choice("mode", &[("linear", false), ("circular", true)])?;
    let starts = node.optional(2)?.unwrap_or_else(|| g.scalar(DType::I64, 0));
    if wraps {
        // The clamp changes nothing, and shows that no start needs a check.
        let size = capacity.max(1) as f64;
        let starts = formula(g, [starts], |[at]| (at.rem(size) + size).rem(size).clamp(0.0, size))?;
        return g.write_around(cache, update, axis as isize, starts);
    }
    let starts = g.within(starts, 0..=(capacity - length) as i64, "the start of a write")?;
    g.write(cache, update, axis as isize, starts, None)
}

fn one_hot(g: &mut Graph, node: &Node) -> Result<Value> {
    let (indices, depth, values) = (node.input(0)?, node.size(g, 1)?, node.input(2)?);
    let axis = node.get("axis", -1)?;
    let indices = g.cast(indices, DType::I64)?;
    let indices = g.unsqueeze(indices, &[axis])?;
    let axis = g.axis(indices, axis)?;
    let classes = g.iota(&line(g.rank(indices), axis, depth), axis)?;
    let hot = formula(g, [indices, classes], |[index, class]| match node.opset {
        ..11 => index.eq(class),
        _ => index.eq(class) | index.eq(class - depth as f64),
    })?;
    let values = g.reshape(values, &[2])?;
    let (off, on) = (g.index(values, 0, 0)?, g.index(values, 0, 1)?);
    g.select(hot, on, off)
}

fn reverse_sequence(g: &mut Graph, node: &Node) -> Result<Value> {
    let [x, lengths] = node.inputs()?;
    let (batch, time) = (node.get::<usize>("batch_axis", 1)?, node.get::<usize>("time_axis", 0)?);
    ensure!(batch + time == 1, "the batch and time axes must be 0 and 1, in either order");
    let by_batch = g.move_axis(x, batch as isize, 0)?;
    let lengths = g.within(lengths, 0..=size_of(g, by_batch, 1)? as i64, "a sequence's length")?;
    let reversed = reverse_prefixes(g, by_batch, lengths)?;
    g.move_axis(reversed, 0, batch as isize)
}

/// Reverses the first `lengths[b]` steps of each row `b` of `x: [batch, time, ..]`.
pub(super) fn reverse_prefixes(g: &mut Graph, x: Value, lengths: Value) -> Result<Value> {
    let (batch, steps) = (size_of(g, x, 0)?, size_of(g, x, 1)?);
    let lengths = g.cast(lengths, DType::I64)?;
    let operands = [g.iota(&[1, steps, 1], 1)?, g.reshape(lengths, &[batch, 1, 1])?];
    let sources = formula(g, operands, |[step, length]| {
        (length - 1.0 - step).when(step.lt(length), step).clamp(0.0, steps as f64 - 1.0)
    })?;
    let reversed = g.gather_nd(x, sources, 1)?;
    reshape_like(g, reversed, x)
}

fn compress(g: &mut Graph, node: &Node) -> Result<Value> {
    let [x, condition] = node.inputs()?;
    if g.constant_of(condition).is_none() {
        return Err(sized_by_data());
    }
    let flags = node.ints(g, 1)?;
    let kept: Vec<usize> = (0..flags.len()).filter(|&at| flags[at] != 0).collect();
    let indices = node.table(g, DType::I64, &[kept.len()], |at| kept[at])?;
    let (x, axis) = match node.attribute("axis")? {
        Some(axis) => (x, axis),
        None => (g.reshape(x, &[g.ty(x).elements()])?, 0),
    };
    check_indices(g, x, indices, axis)?;
    g.gather(x, indices, axis)
}

fn top_k(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let count = if node.opset < 10 { node.require("k")? } else { node.size(g, 1)? };
    // Any order is allowed without it, and so is the sorted one.
    node.get("sorted", true)?;
    let (axis, greatest) = (node.get("axis", -1)?, node.get("largest", true)?);
    Ok(<[Value; 2]>::from(g.top_k(node.input(0)?, axis, count, greatest)?).into())
}

//! Cutting, splitting and padding.

use super::Operator::{self, Many, One};
use super::{chosen_axes, size_of};
use crate::error::{bail, ensure};
use crate::import::offsets::{self, Moving};
use crate::import::onnx::node::Node;
use crate::ir::{Graph, Tensor, Value};
use crate::{PadMode, Result};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(match name {
        "Slice" => One(slice),
        "Split" => Many(split),
        "Pad" => One(pad),
        "CenterCropPad" => One(center_crop_pad),
        "Trilu" => One(triangle),
        _ => return None,
    })
}

/// The axes and the steps of a `Slice` with this many starts and ends.
pub(super) fn sliced_axes(
    g: &Graph,
    node: &Node,
    x: Value,
    [count, ends]: [usize; 2],
) -> Result<(Vec<usize>, Vec<i64>)> {
    ensure!(count <= g.rank(x), "{count} starts do not fit {:?}", g.shape(x));
    let axes = node.list(g, "axes", 3)?.unwrap_or_else(|| (0..count as i64).collect());
    let axes = chosen_axes(g, x, Some(axes))?;
    let steps = node.list(g, "steps", 4)?.unwrap_or_else(|| vec![1; count]);
    ensure!(
        [count, ends, steps.len()] == [axes.len(); 3],
        "the starts, ends, axes and steps differ in number"
    );
    ensure!(!steps.contains(&0), "a step cannot be 0");
    Ok((axes, steps))
}

fn slice(g: &mut Graph, node: &Node) -> Result<Value> {
    let mut x = node.input(0)?;
    let mut bounds = |name, index| match node.optional(index)? {
        Some(list) => Ok(list),
        None => node
            .required_list(g, name, index)
            .map(|all| g.constant(Tensor::new(&[all.len()], &all))),
    };
    let (starts, ends) = (bounds("starts", 1)?, bounds("ends", 2)?);
    let (axes, steps) = sliced_axes(g, node, x, [starts, ends].map(|it| g.ty(it).elements()))?;
    for (at, &axis) in axes.iter().enumerate() {
        let (size, step) = (g.shape(x)[axis] as i64, steps[at]);
        let known = [starts, ends].map(|list| offsets::known(g, (list, at)));
        let distance =
            offsets::distance(g, (starts, at), (ends, at)).filter(|_| known[0].is_none());
        if let Some(moving) = distance.and_then(|it| Moving::new(g, x, axis, it, step)) {
            node.moves.set(true);
            x = offsets::scalar(g, (starts, at)).and_then(|at| moving.take_wrapping(g, x, at))?;
            continue;
        }
        let entry = |index: usize| {
            known[index - 1].map_or_else(|| node.ints(g, index).map(|all| all[at]), Ok)
        };
        let (start, end): (i64, i64) = (entry(1)?, entry(2)?);
        let bound = |at: i64, least: i64, most: i64| {
            (if at < 0 { at + size } else { at }).max(least).min(most)
        };
        let (start, distance) = if step > 0 {
            let start = bound(start, 0, size);
            (start, bound(end, 0, size) - start)
        } else {
            let start = bound(start, 0, size - 1);
            (start, start - bound(end, -1, size - 1))
        };
        let count = (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
        x = g.slice(x, axis as isize, start.max(0) as usize, count, step as isize)?;
    }
    Ok(x)
}

fn split(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let (x, axis, count) = (node.input(0)?, node.get("axis", 0)?, node.proto.output.len());
    let (size, stated) = (size_of(g, x, axis)?, node.get("num_outputs", count)?);
    ensure!(stated == count, "it has {count} outputs, but the attribute `num_outputs` is {stated}");
    let lengths = match node.list(g, "split", 1)?.filter(|lengths| !lengths.is_empty()) {
        Some(lengths) => lengths,
        None => {
            let divides = node.opset >= 18 || size.is_multiple_of(count);
            ensure!(divides, "cannot split axis {axis} of {:?} in {count}", g.shape(x));
            let each = size.div_ceil(count);
            (0..count).map(|part| each.min(size.saturating_sub(part * each)) as i64).collect()
        }
    };
    ensure!(lengths.len() == count, "{} lengths cannot give {count} outputs", lengths.len());
    split_into(g, x, axis, &lengths)
}

/// Consecutive parts of an axis that have these lengths.
pub(super) fn split_into(
    g: &mut Graph,
    x: Value,
    axis: isize,
    lengths: &[i64],
) -> Result<Vec<Value>> {
    let total = lengths.iter().try_fold(0usize, |sum, &n| sum.checked_add(n.try_into().ok()?));
    ensure!(
        total == Some(size_of(g, x, axis)?),
        "cannot split axis {axis} of {:?} into {lengths:?}",
        g.shape(x)
    );
    let mut end = 0;
    let part = |&length: &i64| {
        end += length as usize;
        g.narrow(x, axis, end - length as usize..end)
    };
    lengths.iter().map(part).collect()
}

/// The axes, the mode and the fill of a `Pad` with this many pads.
pub(super) fn padding(
    g: &mut Graph,
    node: &Node,
    x: Value,
    pads: usize,
) -> Result<(Vec<usize>, Option<PadMode>, Value)> {
    let value = match node.optional(2)?.filter(|&value| g.ty(value).elements() > 0) {
        Some(value) => value,
        None => g.scalar_like(x, node.get("value", 0.0)?),
    };
    let axes = chosen_axes(g, x, node.list(g, "axes", 3)?)?;
    ensure!(pads == 2 * axes.len(), "{} axes cannot have {pads} pads", axes.len());
    let modes = [
        ("constant", None),
        ("edge", Some(PadMode::Edge)),
        ("reflect", Some(PadMode::Reflect)),
        ("wrap", Some(PadMode::Wrap)),
    ];
    Ok((axes, node.choice("mode", &modes)?, value))
}

fn pad(g: &mut Graph, node: &Node) -> Result<Value> {
    let mut x = node.input(0)?;
    let pads = node.required_list(g, if node.opset < 2 { "paddings" } else { "pads" }, 1)?;
    let (axes, mode, value) = padding(g, node, x, pads.len())?;
    for (at, &axis) in axes.iter().enumerate() {
        x = pad_or_crop(g, x, axis, [pads[at], pads[axes.len() + at]], mode, value)?;
    }
    Ok(x)
}

/// Pads both ends of an axis, with `value` unless there is a `mode`. A negative pad crops.
pub(super) fn pad_or_crop(
    g: &mut Graph,
    x: Value,
    axis: usize,
    pads: [i64; 2],
    mode: Option<PadMode>,
    value: Value,
) -> Result<Value> {
    let [before, after] = pads.map(|pad| pad.max(0) as usize);
    let [front, back] = pads.map(|pad| pad.min(0).unsigned_abs() as usize);
    let crop = |g: &mut Graph, x: Value| match g.shape(x)[axis].checked_sub(back) {
        Some(end) if front <= end => g.narrow(x, axis as isize, front..end),
        _ => bail!("the pads {pads:?} cut more than there is of axis {axis}"),
    };
    match mode {
        Some(mode) => crop(g, x).and_then(|x| g.pad(x, axis as isize, before, after, mode)),
        None => g.pad_constant(x, axis as isize, before, after, value).and_then(|x| crop(g, x)),
    }
}

fn center_crop_pad(g: &mut Graph, node: &Node) -> Result<Value> {
    let (mut x, shape) = (node.input(0)?, node.ints(g, 1)?);
    let (axes, zero) = (chosen_axes(g, x, node.attribute("axes")?)?, g.scalar_like(x, 0));
    let fits = shape.len() == axes.len() && shape.iter().all(|&size| size >= 0);
    ensure!(fits, "{} axes cannot have the sizes {shape:?}", axes.len());
    for (axis, wanted) in axes.into_iter().zip(shape) {
        let change = wanted - g.shape(x)[axis] as i64;
        x = pad_or_crop(g, x, axis, [change / 2, change - change / 2], None, zero)?;
    }
    Ok(x)
}

fn triangle(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let (rows, columns) = (size_of(g, x, -2)?, size_of(g, x, -1)?);
    let (row, column) = (g.iota(&[rows, 1], 0)?, g.iota(&[1, columns], 1)?);
    let diagonal = g.sub(column, row)?;
    let limit = match node.optional(1)? {
        Some(limit) => g.reshape(limit, &[])?,
        None => g.scalar_like(diagonal, 0),
    };
    let kept = match node.get("upper", true)? {
        true => g.less_or_equal(limit, diagonal)?,
        false => g.less_or_equal(diagonal, limit)?,
    };
    let zero = g.scalar_like(x, 0);
    g.select(kept, x, zero)
}

//! Slices, gathers and pads.

use super::{Call, Single};
use crate::error::{bail, ensure};
use crate::import::tensorflow::call::sizes;
use crate::ir::{DType, Graph, Value};
use crate::limits::MAX_RANK;
use crate::{PadMode, Result};

pub const OPERATORS: &[(&str, Single)] = &[
    ("Gather", |graph, call| call.operands().and_then(|[x, at]| graph.gather(x, at, 0))),
    ("GatherNd", |graph, call| call.operands().and_then(|[x, at]| graph.gather_nd(x, at, 0))),
    ("GatherV2", gather),
    ("MirrorPad", mirror_pad),
    ("OneHot", one_hot),
    ("Pad", pad_zeros),
    ("PadV2", pad_value),
    ("Slice", slice),
    ("StridedSlice", strided_slice),
];

fn gather(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [x, indices, axis] = call.operands()?;
    let axis = graph.axis(x, call.axis(graph, axis)?)?;
    let batch = match call.integer("batch_dims", 0) {
        0 => return graph.gather(x, indices, axis as isize),
        batch @ 1.. => batch as usize,
        from_end => graph.axis(indices, from_end as isize)?,
    };
    let rank = graph.rank(indices);
    ensure!(batch <= axis.min(rank), "{batch} batch dimensions do not fit before axis {axis}");

    // Gathers just after the batch, then moves the dimensions that were skipped back in front.
    let (x, indices) =
        (graph.move_axis(x, axis as isize, batch as isize)?, graph.unsqueeze(indices, &[-1])?);
    let y = graph.gather_nd(x, indices, batch)?;
    let mut order: Vec<usize> = (0..graph.rank(y)).collect();
    order[batch..rank + axis - batch].rotate_left(rank - batch);
    graph.transpose(y, &order)
}

fn one_hot(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [indices, depth, on, off] = call.operands()?;
    let indices = graph.cast(indices, DType::I64)?;
    let indices = graph.unsqueeze(indices, &[-1])?;
    let classes = graph.iota(&[call.size(graph, depth)?], 0)?;
    let hot = graph.equal(indices, classes)?;
    let y = graph.select(hot, on, off)?;
    graph.move_axis(y, -1, call.integer("axis", -1) as isize)
}

/// The amounts before and after each of `count` axes.
pub fn pairs(
    graph: &Graph,
    call: &mut Call,
    value: Value,
    count: usize,
) -> Result<Vec<[usize; 2]>> {
    let shape = graph.shape(value);
    ensure!(shape == [count, 2], "{count} axes need [{count}, 2] amounts, not {shape:?}");
    Ok(call.sizes(graph, value)?.as_chunks().0.to_vec())
}

fn pad_zeros(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [x, pads] = call.operands()?;
    let zero = graph.scalar_like(x, 0);
    pad(graph, call, [x, pads, zero])
}

fn pad_value(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    pad(graph, call, call.operands()?)
}

fn pad(graph: &mut Graph, call: &mut Call, [x, pads, value]: [Value; 3]) -> Result<Value> {
    let mut pads = (0..).zip(pairs(graph, call, pads, graph.rank(x))?);
    pads.try_fold(x, |x, (axis, [before, after])| graph.pad_constant(x, axis, before, after, value))
}

fn mirror_pad(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [x, pads] = call.operands()?;
    let mode = match call.text("mode")? {
        "REFLECT" => PadMode::Reflect,
        "SYMMETRIC" => PadMode::Symmetric,
        other => bail!("there is no padding mode `{other}`"),
    };
    let mut pads = (0..).zip(pairs(graph, call, pads, graph.rank(x))?);
    pads.try_fold(x, |x, (axis, [before, after])| graph.pad(x, axis, before, after, mode))
}

fn slice(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [mut x, starts, lengths] = call.operands()?;
    let (starts, lengths) = (call.sizes(graph, starts)?, call.integers(graph, lengths)?);
    let shape = graph.shape(x).to_vec();
    let fits = starts.len() == shape.len() && lengths.len() == shape.len();
    ensure!(fits, "a slice of {lengths:?} from {starts:?} does not fit {shape:?}");
    for (axis, (start, length)) in starts.into_iter().zip(lengths).enumerate() {
        let end = if length == -1 { shape[axis] } else { start + sizes(&[length])?[0] };
        x = graph.narrow(x, axis as isize, start..end)?;
    }
    Ok(x)
}

/// Python's `x[a:b:c, i, ..., None]`. Bit `i` of each mask describes the `i`th of those entries.
fn strided_slice(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [mut x, begins, ends, steps] = call.operands()?;
    let (begins, ends) = (call.integers(graph, begins)?, call.integers(graph, ends)?);
    let steps = call.integers(graph, steps)?;
    let count = steps.len();
    let fits = begins.len() == count && ends.len() == count && count <= 2 * MAX_RANK;
    ensure!(fits && !steps.contains(&0), "cannot slice from {begins:?} to {ends:?} by {steps:?}");
    let has = |mask: &str, entry: usize| call.integer(mask, 0) >> entry & 1 == 1;

    let mut axis = 0;
    for entry in 0..count {
        if has("ellipsis_mask", entry) {
            let later = (entry + 1..count).filter(|&later| !has("new_axis_mask", later)).count();
            axis = axis.max(graph.rank(x) as isize - later as isize);
            continue;
        }
        if has("new_axis_mask", entry) {
            x = graph.unsqueeze(x, &[axis])?;
            axis += 1;
            continue;
        }
        let size = graph.shape(x)[graph.axis(x, axis)?] as i64;
        let bound =
            |mask, at: i64| (!has(mask, entry)).then_some(if at < 0 { at + size } else { at });
        if has("shrink_axis_mask", entry) {
            let position = begins[entry] + if begins[entry] < 0 { size } else { 0 };
            ensure!(
                (0..size).contains(&position),
                "{} is outside an axis of {size}",
                begins[entry]
            );
            x = graph.index(x, axis, position as usize)?;
            continue;
        }
        let bounds = [bound("begin_mask", begins[entry]), bound("end_mask", ends[entry])];
        let (start, length) = clamped_range(size, bounds, steps[entry]);
        x = graph.slice(x, axis, start, length, steps[entry] as isize)?;
        axis += 1;
    }
    Ok(x)
}

/// The first position and the length of `begin:end:step` on an axis of `size`.
fn clamped_range(size: i64, [begin, end]: [Option<i64>; 2], step: i64) -> (usize, usize) {
    let (first, last) = if step > 0 { (0, size) } else { (size - 1, -1) };
    let clamp = |at: i64| at.clamp(first.min(last), first.max(last));
    let (begin, end) = (begin.map_or(first, clamp), end.map_or(last, clamp));
    let distance = ((end - begin) * step.signum()).max(0) as u64;
    if distance == 0 {
        (0, 0)
    } else {
        (begin as usize, distance.div_ceil(step.unsigned_abs()) as usize)
    }
}

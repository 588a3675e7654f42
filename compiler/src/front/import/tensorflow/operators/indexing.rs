//! Slices, gathers and pads.

use super::{Call, Single};
use crate::error::{bail, ensure};
use crate::import::offsets::{self, Moving};
use crate::import::ports::quoted;
use crate::import::tensorflow::call::sizes;
use crate::ir::{DType, Graph, Value};
use crate::limits::MAX_RANK;
use crate::{PadMode, Result};

pub const OPERATORS: &[(&str, Single)] = &[
    ("Gather", |graph, call| call.operands().and_then(|[x, at]| graph.embedding(x, at))),
    ("GatherNd", gather_slices),
    ("GatherV2", gather),
    ("MirrorPad", mirror_pad),
    ("OneHot", one_hot),
    ("Pad", pad_zeros),
    ("PadV2", pad_value),
    ("Slice", slice),
    ("StridedSlice", strided_slice),
];

/// TensorFlow counts no index from the end.
fn unsigned(graph: &mut Graph, indices: Value, size: usize) -> Result<Value> {
    graph.within(indices, 0..=size as i64 - 1, "an index")
}

fn gather_slices(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let ([x, indices], policy) = (call.operands()?, call.text("bad_indices_policy")?);
    ensure!(
        matches!(policy, "" | "DEFAULT" | "ERROR"),
        "a `bad_indices_policy` of {} is not supported",
        quoted(policy)
    );
    let depth = graph.shape(indices)[graph.axis(indices, -1)?];
    let longest = graph.shape(x).iter().take(depth).copied().max().unwrap_or(0);
    let indices = unsigned(graph, indices, longest)?;
    graph.gather_nd(x, indices, 0)
}

fn gather(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [x, indices, axis] = call.operands()?;
    let axis = graph.axis(x, call.axis(graph, axis)?)?;
    let indices = unsigned(graph, indices, graph.shape(x)[axis])?;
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
    let (shape, lengths) = (graph.shape(x).to_vec(), call.integers(graph, lengths)?);
    let fits = graph.ty(starts).elements() == shape.len() && lengths.len() == shape.len();
    ensure!(fits, "a slice of {lengths:?} from {} does not fit {shape:?}", graph.ty(starts));
    for (axis, length) in lengths.into_iter().enumerate() {
        let moving = Moving::new(graph, x, axis, length, 1);
        if let (None, Some(moving)) = (offsets::known(graph, (starts, axis)), moving) {
            x = offsets::scalar(graph, (starts, axis)).and_then(|at| moving.take(graph, x, at))?;
            continue;
        }
        let start = sizes(&[call.entry(graph, (starts, axis))?])?[0];
        let end = if length == -1 { shape[axis] } else { start + sizes(&[length])?[0] };
        x = graph.narrow(x, axis as isize, start..end)?;
    }
    Ok(x)
}

/// Python's `x[a:b:c, i, ..., None]`. Bit `i` of each mask describes the `i`th of those entries.
fn strided_slice(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [mut x, begins, ends, steps] = call.operands()?;
    let steps = call.integers(graph, steps)?;
    let count = steps.len();
    let fits = [begins, ends].iter().all(|&list| graph.ty(list).elements() == count);
    ensure!(
        fits && count <= 2 * MAX_RANK && !steps.contains(&0),
        "cannot slice from {} to {} by {steps:?}",
        graph.ty(begins),
        graph.ty(ends)
    );
    let [open_begins, open_ends, ellipses, new_axes, shrunk] =
        ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"]
            .map(|name| call.integer(name, 0));
    let has = |mask: i64, entry: usize| mask >> entry & 1 == 1;

    let mut axis = 0;
    for (entry, step) in steps.into_iter().enumerate() {
        if has(ellipses, entry) {
            let later = (entry + 1..count).filter(|&later| !has(new_axes, later)).count();
            axis = axis.max(graph.rank(x) as isize - later as isize);
            continue;
        }
        if has(new_axes, entry) {
            x = graph.unsqueeze(x, &[axis])?;
            axis += 1;
            continue;
        }
        let (begin, end, at) = ((begins, entry), (ends, entry), graph.axis(x, axis)?);
        let (size, known) = (graph.shape(x)[at] as i64, offsets::known(graph, begin));
        if has(shrunk, entry) {
            x = match known {
                Some(at) if !(-size..size).contains(&at) => {
                    bail!("{at} is outside an axis of {size}")
                }
                Some(at) => graph.index(x, axis, at.rem_euclid(size) as usize)?,
                None => offsets::scalar(graph, begin).and_then(|at| graph.gather(x, at, axis))?,
            };
            continue;
        }
        let is_computed = known.is_none() && !has(open_begins | open_ends, entry);
        let distance = offsets::distance(graph, begin, end).filter(|_| is_computed);
        if let Some(moving) = distance.and_then(|it| Moving::new(graph, x, at, it, step)) {
            x = offsets::scalar(graph, begin).and_then(|at| moving.take_wrapping(graph, x, at))?;
        } else {
            let mut bound = |open, element| match has(open, entry) {
                true => Ok(None),
                false => {
                    call.entry(graph, element).map(|at| Some(if at < 0 { at + size } else { at }))
                }
            };
            let bounds = [bound(open_begins, begin)?, bound(open_ends, end)?];
            let (start, length) = clamped_range(size, bounds, step);
            x = graph.slice(x, axis, start, length, step as isize)?;
        }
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

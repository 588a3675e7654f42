//! `RoiAlign`: pooling samples from the bins of boxes.

use super::Operator::{self, One};
use super::sampling::{Filter, Outside, merged, taps_at};
use super::{dims, line};
use crate::Result;
use crate::error::bail;
use crate::import::formula::{formula, wide};
use crate::import::onnx::node::Node;
use crate::ir::{DType, Graph, Loop, ReduceOp, TensorType, Value};

pub(super) fn find(name: &str) -> Option<Operator> {
    (name == "RoiAlign").then_some(One(roi_align))
}

/// The bins of every box along one axis of the image. Both broadcast to `[box, row, column]`.
#[derive(Clone, Copy)]
struct Bins {
    start: Value,
    size: Value,
}

fn roi_align(g: &mut Graph, node: &Node) -> Result<Value> {
    let [x, boxes, images] = node.inputs()?;
    let ([batch, _, _, _], [count, 4]) = (dims(g, x)?, dims(g, boxes)?) else {
        bail!("the boxes must be [n, 4], not {:?}", g.shape(boxes));
    };
    // The greatest is taken over the weighted taps too, as the specification has it.
    let reduction = node.choice("mode", &[("avg", ReduceOp::Mean), ("max", ReduceOp::Max)])?;
    let modes = [("half_pixel", 0.5), ("output_half_pixel", 0.0)];
    let shift =
        if node.opset < 16 { 0.0 } else { node.choice("coordinate_transformation_mode", &modes)? };
    let (scale, dtype) = (node.get("spatial_scale", 1.0)?, wide(g.dtype(x)));
    let boxes = g.cast(boxes, dtype).and_then(|boxes| g.reshape(boxes, &[count, 1, 1, 4]))?;
    let mut bins = |axis: usize, name| {
        let (count, start) = (node.get::<usize>(name, 1)?, g.index(boxes, -1, 1 - axis)?);
        let operands = [start, g.index(boxes, -1, 3 - axis)?];
        let size = formula(g, operands, |[start, end]| {
            let length = (end * scale - shift) - (start * scale - shift);
            (if shift == 0.0 { length.max(1.0) } else { length }) / count as f64
        })?;
        let operands = [start, size, node.table(g, dtype, &line(3, 1 + axis, count), |at| at)?];
        let start = formula(g, operands, |[start, size, bin]| start * scale - shift + bin * size)?;
        Ok(Bins { start, size })
    };
    let bins: [Result<Bins>; 2] = [bins(0, "output_height"), bins(1, "output_width")];
    let [rows, columns] = bins;
    let images = g.cast(images, DType::I64).and_then(|all| g.reshape(all, &[count, 1, 1]))?;
    let images = g.within(images, 0..=batch as i64 - 1, "the image of a box")?;
    let pooled = match node.get("sampling_ratio", 0)? {
        0 => adaptive(g, [x, images], [rows?, columns?], reduction)?,
        ratio => fixed(g, node, [x, images], [rows?, columns?], ratio, reduction)?,
    };
    let pooled = g.move_axis(pooled, -1, 1)?;
    g.cast(pooled, g.dtype(x))
}

/// The mean or the greatest of the image at some positions along `axes`, channels last. It is 0
/// from one pixel beyond its edge.
fn sample(
    g: &mut Graph,
    [x, images]: [Value; 2],
    at: [Value; 2],
    op: ReduceOp,
    axes: &[isize],
) -> Result<Value> {
    let [_, _, height, width] = dims(g, x)?;
    let is_inside = formula(g, at, |[y, x]| {
        y.ge(-1.0) & y.le(height as f64) & x.ge(-1.0) & x.le(width as f64)
    })?;
    let (pixels, mut taps) = taps_at(g, x, images, &at, Filter::Linear, Outside::Border)?;
    let (op, count) = match op {
        ReduceOp::Mean => {
            (ReduceOp::Sum, axes.iter().map(|&axis| g.shape(is_inside)[axis as usize]).product())
        }
        _ => (op, 1),
    };
    let operands = [taps.weight, g.unsqueeze(is_inside, &[-1])?];
    taps.weight =
        formula(g, operands, |[weight, is_inside]| (weight / count as f64).when(is_inside, 0.0))?;
    merged(g, (pixels, taps), op, &[axes, &[-2]].concat())
}

/// Takes `ratio` samples each way in every bin, all at once.
fn fixed(
    g: &mut Graph,
    node: &Node,
    [x, images]: [Value; 2],
    bins: [Bins; 2],
    ratio: usize,
    op: ReduceOp,
) -> Result<Value> {
    let mut at = [x; 2];
    for (axis, Bins { start, size }) in bins.into_iter().enumerate() {
        let share = |at| (at as f64 + 0.5) / ratio as f64;
        let shares = node.table(g, g.dtype(size), &line(5, 3 + axis, ratio), share)?;
        let operands = [g.unsqueeze(start, &[3, 4])?, g.unsqueeze(size, &[3, 4])?, shares];
        at[axis] = formula(g, operands, |[start, size, share]| start + share * size)?;
    }
    let images = g.unsqueeze(images, &[3, 4])?;
    sample(g, [x, images], at, op, &[3, 4])
}

/// The samples of the bins along one axis, when there is one for each pixel that a bin starts.
#[derive(Clone, Copy)]
struct Walk {
    bins: Bins,
    samples: Value,
    /// The first sample that is visited. Of those before the image, one stands for all.
    first: Value,
    /// The `i64` number of samples that the longest bin needs visited.
    steps: Value,
}

impl Walk {
    /// With a bound on its steps. Samples are over half a pixel apart, so that many cross the image.
    fn over(g: &mut Graph, bins: Bins, pixels: usize) -> Result<(Self, usize)> {
        let samples = formula(g, [bins.size], |[size]| (-(-size).floor()).max(0.0))?;
        let first = formula(g, [bins.start, bins.size, samples], |[start, size, samples]| {
            let before = ((-1.0 - start) * samples / size).floor() - 2.0;
            before.min(samples - 1.0).when(before.gt(0.0) & samples.gt(0.0), 0.0)
        })?;
        let left = formula(g, [samples, first], |[all, first]| (all - first).cast(DType::I64))?;
        let (steps, most) = (g.reduce(ReduceOp::Max, left, &[0, 1, 2], false)?, 2 * pixels + 10);
        Ok((Self { bins, samples, first, steps: g.clamp(steps, 1, most)? }, most))
    }
}

/// Takes as many samples as each box's size asks for, one of every bin in each turn of a loop.
fn adaptive(
    g: &mut Graph,
    [x, images]: [Value; 2],
    bins: [Bins; 2],
    op: ReduceOp,
) -> Result<Value> {
    let ([_, channels, height, width], dtype) = (dims(g, x)?, wide(g.dtype(x)));
    let ((down, most_down), (across, most_across)) =
        (Walk::over(g, bins[0], height)?, Walk::over(g, bins[1], width)?);
    let shape =
        [g.shape(images)[0], g.shape(bins[0].start)[1], g.shape(bins[1].start)[2], channels];
    let nothing = if op == ReduceOp::Max { f64::NEG_INFINITY } else { 0.0 };
    let trips = g.mul(down.steps, across.steps)?;
    let mut operands = vec![trips, g.scalar(DType::Bool, true), g.full(dtype, &shape, nothing)?];

    let mut body = Graph::new();
    body.set_name(g.node(trips).name.clone());
    let turn = body.input("turn", TensorType::new(DType::I64, []))?;
    let goes_on = body.input("condition", TensorType::new(DType::Bool, []))?;
    let so_far = body.input("so far", g.ty(operands[2]).clone())?;
    let pixels = g.move_axis(x, 1, -1)?;
    let mut capture = |body: &mut Graph, value: Value| {
        operands.push(value);
        body.input("captured", g.ty(value).clone())
    };
    let (pixels, images) = (capture(&mut body, pixels)?, capture(&mut body, images)?);
    let row_length = capture(&mut body, across.steps)?;
    let (mut at, mut is_live) = ([turn; 2], [turn; 2]);
    for (axis, walk) in [down, across].into_iter().enumerate() {
        let mut own = [walk.bins.start, walk.bins.size, walk.samples, walk.first];
        for value in &mut own {
            *value = capture(&mut body, *value)?;
        }
        let [start, size, samples, first] = own;
        let index = formula(&mut body, [first, turn, row_length], |[first, turn, length]| {
            first + (if axis == 0 { turn / length } else { turn.rem(length) }).cast(dtype)
        })?;
        is_live[axis] = body.less(index, samples)?;
        at[axis] =
            formula(&mut body, [start, size, samples, index], |[start, size, all, index]| {
                start + (index + 0.5) * size / all
            })?;
    }
    let image = body.move_axis(pixels, -1, 1)?;
    let next = sample(&mut body, [image, images], at, op, &[])?;
    let next = body.binary(op.combine().binary(), so_far, next)?;
    let is_live = formula(&mut body, is_live, |[down, across]| down & across)?;
    let next = body.unsqueeze(is_live, &[-1]).and_then(|live| body.select(live, next, so_far))?;
    body.output("condition", goes_on);
    body.output("so far", next);

    let pooled =
        g.repeat(Loop { body, carried: 1, capacity: most_down * most_across }, &operands)?;
    let count = g.mul(down.samples, across.samples).and_then(|all| g.unsqueeze(all, &[-1]))?;
    formula(g, [pooled[0], count], |[pooled, count]| {
        (if op == ReduceOp::Max { pooled } else { pooled / count }).when(count.gt(0.0), 0.0)
    })
}

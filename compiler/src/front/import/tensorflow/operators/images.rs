//! Resizing images, and moving blocks of pixels between dimensions.

use super::arithmetic::operand;
use super::indexing::pairs;
use super::{Call, Single};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::tensorflow::call::sizes;
use crate::ir::{DType, Graph, Tensor, Value};

pub const OPERATORS: &[(&str, Single)] = &[
    ("BatchToSpaceND", batch_to_space),
    ("DepthToSpace", depth_to_space),
    ("ResizeBilinear", resize_bilinear),
    ("ResizeNearestNeighbor", resize_nearest),
    ("SpaceToBatchND", space_to_batch),
    ("SpaceToDepth", space_to_depth),
];

/// The longest side of a resized image, each of whose positions takes an entry in a table.
const MAX_SIDE: usize = 1 << 20;

/// Where each position of a resized axis lies in the original, in `f32` as TensorFlow has it.
struct Sampling {
    axis: isize,
    last: f32,
    positions: Vec<f32>,
}

/// The image, and its two axes. With `half_pixel_centers`, pixel `i` covers `i..i + 1`.
fn samplings(graph: &Graph, call: &mut Call) -> Result<(Value, [Sampling; 2])> {
    let [x, size] = call.operands()?;
    let size = call.sizes(graph, size)?;
    let (&[_, height @ (1..), width @ (1..), _], &[rows @ 1..=MAX_SIDE, columns @ 1..=MAX_SIDE]) =
        (graph.shape(x), &size[..])
    else {
        bail!("cannot resize {:?} to {size:?}", graph.shape(x));
    };
    let centre = if call.flag("half_pixel_centers", false) { 0.5 } else { 0.0 };
    let is_aligned = call.flag("align_corners", false);
    ensure!(!is_aligned || centre == 0.0, "`align_corners` excludes `half_pixel_centers`");
    let sampling = |axis, from: usize, to: usize| {
        let corner = usize::from(is_aligned && to > 1);
        let scale = (from - corner) as f32 / (to - corner) as f32;
        let positions = (0..to).map(|at| (at as f32 + centre) * scale).collect();
        Sampling { axis, last: (from - 1) as f32, positions }
    };
    Ok((x, [sampling(1, height, rows), sampling(2, width, columns)]))
}

impl Sampling {
    /// The pixels that `round` takes the positions to.
    fn take(&self, graph: &mut Graph, x: Value, round: impl Fn(f32) -> f32) -> Result<Value> {
        let indices = self.positions.iter().map(|&at| round(at).clamp(0.0, self.last));
        let indices = graph.constant(Tensor::from_scalars(DType::I32, &[indices.len()], indices));
        graph.gather(x, indices, self.axis)
    }
}

fn resize_nearest(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let (x, axes) = samplings(graph, call)?;
    let round = if call.flag("align_corners", false) { f32::round } else { f32::floor };
    axes.iter().try_fold(x, |x, axis| axis.take(graph, x, round))
}

fn resize_bilinear(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let (x, axes) = samplings(graph, call)?;
    let centre = if call.flag("half_pixel_centers", false) { 0.5 } else { 0.0 };
    let mut x = graph.cast(x, DType::F32)?;
    for axis in &axes {
        let below = axis.take(graph, x, |at| (at - centre).floor())?;
        let above = axis.take(graph, x, |at| (at - centre).ceil())?;
        let mut shape = [1; 4];
        shape[axis.axis as usize] = axis.positions.len();
        let fractions = axis.positions.iter().map(|at| (at - centre).rem_euclid(1.0));
        let fractions = graph.constant(Tensor::from_scalars(DType::F32, &shape, fractions));
        let rise = graph.sub(above, below)?;
        let part = graph.mul(rise, fractions)?;
        x = graph.add(below, part)?;
    }
    Ok(x)
}

/// Splits `x`'s dimensions into `split`, puts those in `order`, and joins them into `joined`.
fn regroup(
    graph: &mut Graph,
    x: Value,
    split: &[usize],
    order: &[usize],
    joined: &[usize],
) -> Result<Value> {
    let x = graph.reshape(x, split)?;
    let x = graph.transpose(x, order)?;
    graph.reshape(x, joined)
}

/// The image with its channels last, its shape, and the side of a block.
fn blocked(graph: &mut Graph, call: &Call) -> Result<(Value, [usize; 4], usize)> {
    let x = graph.move_axis(operand(call)?, call.channel_axis()?, -1)?;
    let block = sizes(&[call.integer("block_size", 0)])?[0];
    match graph.shape(x).try_into() {
        Ok(shape) if (1..1 << 14).contains(&block) => Ok((x, shape, block)),
        _ => bail!("{:?} has no blocks of side {block}", graph.shape(x)),
    }
}

fn depth_to_space(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let (x, [n, h, w, channels], b) = blocked(graph, call)?;
    let c = channels / (b * b);
    let y = regroup(graph, x, &[n, h, w, b, b, c], &[0, 1, 3, 2, 4, 5], &[n, h * b, w * b, c])?;
    graph.move_axis(y, -1, call.channel_axis()?)
}

fn space_to_depth(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let (x, [n, height, width, c], b) = blocked(graph, call)?;
    let (h, w) = (height / b, width / b);
    let y = regroup(graph, x, &[n, h, b, w, b, c], &[0, 1, 3, 2, 4, 5], &[n, h, w, b * b * c])?;
    graph.move_axis(y, -1, call.channel_axis()?)
}

/// One spatial axis of `SpaceToBatchND` or its inverse.
struct Block {
    axis: usize,
    side: usize,
    /// What is padded or cropped at either end.
    ends: [usize; 2],
}

fn blocks(graph: &Graph, call: &mut Call) -> Result<(Value, Vec<Block>)> {
    let [x, sides, ends] = call.operands()?;
    let sides = call.sizes(graph, sides)?;
    let fits = sides.len() < graph.rank(x) && sides.iter().all(|side| (1..1 << 14).contains(side));
    ensure!(fits, "{:?} has no blocks of {sides:?}", graph.shape(x));
    let ends = pairs(graph, call, ends, sides.len())?;
    let blocks = (1..).zip(sides).zip(ends).map(|((axis, side), ends)| Block { axis, side, ends });
    Ok((x, blocks.collect()))
}

/// The first axis's position within a block varies slowest in the batch, so it moves there last.
fn space_to_batch(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let (mut x, blocks) = blocks(graph, call)?;
    let zero = graph.scalar_like(x, 0);
    for Block { axis, side, ends: [before, after] } in blocks.into_iter().rev() {
        x = graph.pad_constant(x, axis as isize, before, after, zero)?;
        let mut shape = graph.shape(x).to_vec();
        shape[axis] /= side;
        x = graph.reshape(x, &[&shape[..=axis], &[side], &shape[axis + 1..]].concat())?;
        x = graph.move_axis(x, axis as isize + 1, 0)?;
        shape[0] *= side;
        x = graph.reshape(x, &shape)?;
    }
    Ok(x)
}

fn batch_to_space(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let (mut x, blocks) = blocks(graph, call)?;
    for Block { axis, side, ends: [before, after] } in blocks {
        let mut shape = graph.shape(x).to_vec();
        shape[0] /= side;
        x = graph.reshape(x, &[&[side], &shape[..]].concat())?;
        x = graph.move_axis(x, 0, axis as isize + 1)?;
        shape[axis] *= side;
        x = graph.reshape(x, &shape)?;
        x = graph.narrow(x, axis as isize, before..shape[axis].saturating_sub(after))?;
    }
    Ok(x)
}

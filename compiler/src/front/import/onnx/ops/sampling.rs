//! Reading images at positions that are only known at run time.

use super::Operator::{self, One};
use super::convolutions::{given_window, kernel, spatial};
use super::shapes::rearrange;
use super::{dims, line, size_of};
use crate::Result;
use crate::error::ensure;
use crate::import::formula::{Term, formula, widened};
use crate::import::onnx::node::Node;
use crate::import::onnx::tensor::sizes;
use crate::ir::{BinaryOp, DType, Graph, ReduceOp, Value};

pub(super) fn find(name: &str) -> Option<Operator> {
    Some(One(match name {
        "GridSample" | "com.microsoft::GridSample" => grid_sample,
        "AffineGrid" => affine_grid,
        "DeformConv" => deformable_conv,
        _ => return None,
    }))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Filter {
    Nearest,
    Linear,
    Cubic,
}

/// What lies outside an image.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outside {
    Zeros,
    Border,
    /// A mirror image, about a line this far beyond the centre of the first or last pixel.
    Mirror(f64),
}

/// One of the pixels that a position reads.
#[derive(Clone, Copy)]
pub(super) struct Tap {
    /// The pixel's `i64` position among all those of the batch.
    pub pixel: Value,
    pub weight: Value,
}

/// The taps along one axis of `size` pixels.
fn axis_taps(
    g: &mut Graph,
    at: Value,
    size: usize,
    filter: Filter,
    outside: Outside,
) -> Result<Vec<Tap>> {
    let (last, offsets): (f64, &[f64]) = match filter {
        Filter::Nearest => (size as f64 - 1.0, &[0.0]),
        Filter::Linear => (size as f64 - 1.0, &[0.0, 1.0]),
        Filter::Cubic => (size as f64 - 1.0, &[-1.0, 0.0, 1.0, 2.0]),
    };
    // A cubic's taps are each brought inside; for the others it is the position that is.
    let at = if filter == Filter::Cubic {
        at
    } else {
        formula(g, [at], |[at]| inside(at, last, outside))?
    };
    let base =
        formula(g, [at], |[at]| if filter == Filter::Nearest { at.round() } else { at.floor() })?;
    let tap = |&offset: &f64| {
        let weight = formula(g, [at, base], |[at, base]| {
            let (pixel, d) = (base + offset, (base + offset - at).abs());
            let weight = match filter {
                Filter::Nearest => d.number(1.0),
                Filter::Linear => 1.0 - d,
                Filter::Cubic if matches!(offset, 0.0..=1.0) => (d * 1.25 - 2.25) * d * d + 1.0,
                Filter::Cubic => (((d - 5.0) * d + 8.0) * d - 4.0) * -0.75,
            };
            if outside == Outside::Zeros {
                weight.when(pixel.ge(0.0) & pixel.le(last), 0.0)
            } else {
                weight
            }
        })?;
        let pixel = formula(g, [base], |[base]| {
            // Clamped as an integer, since a position may be NaN.
            inside(base + offset, last, outside).cast(DType::I64).clamp(0.0, last)
        })?;
        Ok(Tap { pixel, weight })
    };
    offsets.iter().map(tap).collect()
}

fn inside(at: Term, last: f64, outside: Outside) -> Term {
    match outside {
        Outside::Zeros => at,
        Outside::Mirror(margin) if last + margin > 0.0 => {
            let span = last + 2.0 * margin;
            span - margin - ((at + margin).abs().rem(2.0 * span) - span).abs()
        }
        _ => at.clamp(0.0, last),
    }
}

/// `x: [batch, channels, spatial..]` as rows of channels, and the taps whose sum is its value at
/// some positions. They lie along a new last axis.
///
/// `image` says which entry of the batch each position is in, and broadcasts with the coordinates.
pub(super) fn taps_at(
    g: &mut Graph,
    x: Value,
    image: Value,
    coordinates: &[Value],
    filter: Filter,
    outside: Outside,
) -> Result<(Value, Tap)> {
    let (sizes, channels) = (spatial(g, x)?, size_of(g, x, 1)?);
    ensure!(sizes.len() <= 3, "an image has 1 to 3 dimensions, not {}", sizes.len());
    let pixels = g.move_axis(x, 1, -1)?;
    let pixels = g.reshape(pixels, &[g.shape(x)[0] * sizes.iter().product::<usize>(), channels])?;
    let mut taps =
        Tap { pixel: g.unsqueeze(image, &[-1])?, weight: g.scalar_like(coordinates[0], 1) };
    let mut count = 1;
    for (&at, size) in coordinates.iter().zip(sizes) {
        // Each tap so far is followed by one for each of this axis.
        let along = axis_taps(g, at, size, filter, outside)?;
        let mut spread = |outer: Value, inner: fn(&Tap) -> Value| -> Result<[Value; 2]> {
            let inner = g.stack(&Vec::from_iter(along.iter().map(inner)), -1)?;
            let outer = if count == 1 { outer } else { g.repeat_each(outer, -1, along.len())? };
            Ok([outer, g.tile(inner, -1, count)?])
        };
        let (places, shares) =
            (spread(taps.pixel, |it| it.pixel)?, spread(taps.weight, |it| it.weight)?);
        let pixel = formula(g, places, |[outer, inner]| outer * size as f64 + inner)?;
        (taps, count) = (Tap { pixel, weight: g.mul(shares[0], shares[1])? }, count * along.len());
    }
    Ok((pixels, taps))
}

/// Merges the weighted pixels along some axes of the taps. The channels come last.
pub(super) fn merged(
    g: &mut Graph,
    (pixels, Tap { pixel, weight }): (Value, Tap),
    op: ReduceOp,
    axes: &[isize],
) -> Result<Value> {
    let pixels = g.cast(pixels, g.dtype(weight))?;
    let operands = [g.gather(pixels, pixel, 0)?, g.unsqueeze(weight, &[-1])?];
    // An infinity in a pixel that has no weight must not spoil the sum.
    let terms =
        formula(g, operands, |[value, weight]| (value * weight).when(!weight.eq(0.0), 0.0))?;
    g.reduce(op, terms, axes, false)
}

fn grid_sample(g: &mut Graph, node: &Node) -> Result<Value> {
    use Filter::{Cubic, Linear, Nearest};
    let [x, grid] = node.inputs()?;
    let (sizes, aligned, rank) = (spatial(g, x)?, node.get("align_corners", false)?, g.rank(x));
    let fits = g.rank(grid) == rank
        && g.shape(grid)[0] == g.shape(x)[0]
        && g.shape(grid)[rank - 1] == sizes.len();
    ensure!(fits, "a grid of {:?} does not fit {:?}", g.shape(grid), g.shape(x));
    let filters = [
        ("linear", Linear),
        ("bilinear", Linear),
        ("nearest", Nearest),
        ("cubic", Cubic),
        ("bicubic", Cubic),
    ];
    let mirror = Outside::Mirror(if aligned { 0.0 } else { 0.5 });
    let paddings = [("zeros", Outside::Zeros), ("border", Outside::Border), ("reflection", mirror)];
    let (grid, mut coordinates) = (widened(g, grid)?, Vec::new());
    for (axis, size) in sizes.iter().map(|&size| size as f64).enumerate() {
        let along = g.index(grid, -1, sizes.len() - 1 - axis)?;
        coordinates.push(formula(g, [along], |[at]| match aligned {
            true => (at + 1.0) * 0.5 * (size - 1.0),
            false => ((at + 1.0) * size - 1.0) * 0.5,
        })?);
    }
    let image = g.iota(&line(rank - 1, 0, g.shape(x)[0]), 0)?;
    let taps = taps_at(
        g,
        x,
        image,
        &coordinates,
        node.choice("mode", &filters)?,
        node.choice("padding_mode", &paddings)?,
    )?;
    let y = merged(g, taps, ReduceOp::Sum, &[-2])?;
    let y = g.move_axis(y, -1, 1)?;
    g.cast(y, g.dtype(x))
}

fn affine_grid(g: &mut Graph, node: &Node) -> Result<Value> {
    let (theta, shape) = (node.input(0)?, sizes(&node.ints(g, 1)?)?);
    let ([batch, rank, columns], aligned) = (dims(g, theta)?, node.get("align_corners", false)?);
    let fits = shape.len() == rank + 2 && columns == rank + 1 && shape[0] == batch;
    ensure!(fits, "a transform of {:?} does not fit {shape:?}", g.shape(theta));
    let mut column_shape = line(rank + 2, 0, batch);
    column_shape[rank + 1] = rank;
    let wide_theta = widened(g, theta)?;
    let column = |g: &mut Graph, at| {
        g.index(wide_theta, 2, at).and_then(|column| g.reshape(column, &column_shape))
    };
    let mut grid = column(g, rank)?;
    for (axis, &size) in shape[2..].iter().enumerate() {
        let base =
            node.table(g, g.dtype(grid), &line(rank + 2, 1 + axis, size), |at| match aligned {
                true => 2.0 * at as f64 / (size - 1).max(1) as f64 - 1.0,
                false => (2.0 * at as f64 + 1.0) / size as f64 - 1.0,
            })?;
        let operands = [grid, base, column(g, rank - 1 - axis)?];
        grid = formula(g, operands, |[sum, base, factor]| sum + base * factor)?;
    }
    g.cast(grid, g.dtype(theta))
}

/// Samples each tap at its own offset, and then takes one product for each group.
fn deformable_conv(g: &mut Graph, node: &Node) -> Result<Value> {
    let [x, weight, offsets] = node.inputs()?;
    let (inputs, taps) = (spatial(g, x)?, kernel(g, node, weight)?);
    let (window, rank) = (given_window(node, &taps)?, inputs.len());
    ensure!(taps.len() == rank, "a kernel of {taps:?} does not fit {:?}", g.shape(x));
    let outputs: Vec<usize> = window
        .iter()
        .zip(&inputs)
        .map(|(axis, &size)| axis.outputs(size))
        .collect::<Result<_>>()?;
    let (batch, channels, filters) = (g.shape(x)[0], g.shape(x)[1], g.shape(weight)[0]);
    let (groups, sets) = (node.get::<usize>("group", 1)?, node.get::<usize>("offset_group", 1)?);
    ensure!(
        (1..=channels).contains(&groups) && (1..=channels).contains(&sets),
        "{channels} channels do not divide into the groups"
    );
    ensure!(
        spatial(g, offsets)? == outputs,
        "offsets of {:?} do not fit an output of {outputs:?}",
        g.shape(offsets)
    );
    let (count, pixels): (usize, usize) = (taps.iter().product(), outputs.iter().product());
    let offsets = widened(g, offsets)?;
    let offsets = g.reshape(offsets, &[batch * sets, count, rank, pixels])?;
    let mut coordinates = Vec::new();
    for (at, axis) in window.iter().enumerate() {
        let digit = |position: usize, sizes: &[usize]| {
            position / sizes[at + 1..].iter().product::<usize>() % sizes[at]
        };
        let operands = [
            g.index(offsets, 2, at)?,
            node.table(g, g.dtype(offsets), &[count, 1], |tap| digit(tap, &taps) * axis.dilation)?,
            node.table(g, g.dtype(offsets), &[pixels], |pixel| {
                digit(pixel, &outputs) * axis.stride
            })?,
        ];
        coordinates.push(formula(g, operands, |[offset, tap, start]| {
            offset + (tap + start - axis.before as f64)
        })?);
    }
    let images = g.reshape(x, &[&[batch * sets, channels / sets], &inputs[..]].concat())?;
    let image = g.iota(&[batch * sets, 1, 1], 0)?;
    let taps = taps_at(g, images, image, &coordinates, Filter::Linear, Outside::Zeros)?;
    let samples = merged(g, taps, ReduceOp::Sum, &[-2])?;
    let mut samples = g.cast(samples, g.dtype(x))?;
    if let Some(mask) = node.optional(4)? {
        let mask = g.reshape(mask, &[batch * sets, count, pixels, 1])?;
        samples = g.mul(samples, mask)?;
    }
    let (split, depth) = (g.shape(samples).to_vec(), channels / groups * count);
    let columns = rearrange(g, samples, &split, &[0, 3, 1, 2], &[batch, groups, depth, pixels])?;
    let weight = g.reshape(weight, &[groups, filters / groups, depth])?;
    let y = g.matmul(weight, columns)?;
    let y = g.reshape(y, &[&[batch, filters], &outputs[..]].concat())?;
    node.optional(3)?.map_or(Ok(y), |bias| g.per_channel(BinaryOp::Add, y, bias))
}

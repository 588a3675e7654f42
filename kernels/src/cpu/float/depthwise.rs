//! Depthwise convolutions whose width and stride along a row are known.
//!
//! A tile is adjacent outputs of one row. Each input is loaded once for all the taps that read it.

use super::finish::Writer;
use super::sliding::{Block, share};
use super::{Context, FlushDenormals, Held, Vector};
use crate::cpu::context::{blocks, segments, unravel};
use crate::params::Sliding;

/// Enough sums to hide a multiply-add's latency, with registers left for seven weights.
const PIXELS: usize = 7;

/// The inputs and weights of one tile, from its first row of taps that is inside the image.
struct Tile {
    x: *const f32,
    weights: *const f32,
    rows: usize,
    /// The elements from one row of taps to the next, and from one column to the next.
    x_steps: [isize; 2],
    weight_steps: [isize; 2],
    /// A bit for each column of inputs that is inside the image.
    inside: u32,
    /// The pixels of output.
    count: usize,
    channels: [usize; 2],
}

/// # Safety
/// See [`Context`]. The window is `TAPS` adjacent pixels wide and moves by `STRIDE`, nothing lies
/// along the depth, and each part has at least a vector of channels.
#[inline(always)]
pub unsafe fn depthwise_rows<V: Vector, const TAPS: usize, const STRIDE: usize>(
    context: &Context<'_>,
) {
    let _flush = FlushDenormals::new();
    let layer: &Sliding = context.table.parameters();
    // SAFETY: the block is this part's share.
    unsafe { compute::<V, TAPS, STRIDE>(context, layer, Held::NEITHER, share(context, layer)) }
}

/// # Safety
/// As for [`depthwise_rows`], and this part writes that block.
#[inline(never)]
pub(super) unsafe fn compute<V: Vector, const TAPS: usize, const STRIDE: usize>(
    context: &Context<'_>,
    layer: &Sliding,
    held: Held,
    [pixels, channels]: Block,
) {
    V::outline(
        #[inline(always)]
        move || {
            let Sliding { x, window: [_, down, across], weights, output, finish, .. } = layer;
            let [images, _, height, width, _] = output.shape;
            let writer = Writer::<V>::new(context, finish, held);
            for (line, pixels) in segments(pixels, width) {
                let [image, h] =
                    if images == 1 { [0, line] } else { unravel(line, [images, height]) };
                let rows = down.taps(h, x.shape[2]);
                let top = down.corner(h) + (rows.start * down.dilation) as isize;
                let start = (held.input(context, x.address))
                    .wrapping_offset(x.position([image]) + top * x.strides[2]);
                for pixels in blocks(pixels.clone(), PIXELS) {
                    let left = across.corner(pixels.start);
                    let below = |limit: isize| (1u32 << (limit - left).clamp(0, 31)) - 1;
                    let tile = Tile {
                        x: start.wrapping_offset(left * x.strides[3]),
                        weights: context.floats(weights, [0, 0, rows.start]),
                        rows: rows.len(),
                        x_steps: [down.dilation as isize * x.strides[2], x.strides[3]],
                        weight_steps: [weights.strides[2], weights.strides[3]],
                        inside: below(x.shape[3] as isize) & !below(0),
                        count: pixels.len(),
                        channels: [channels.start, channels.end],
                    };
                    let writer = writer.below(line * width + pixels.start);
                    // SAFETY: only inputs inside the image are read, and the pixels are this part's.
                    unsafe { all_channels::<V, TAPS, STRIDE>(&tile, &writer) }
                }
                let pixels = line * width + pixels.start..line * width + pixels.end;
                // SAFETY: those pixels have just been written.
                unsafe { writer.complete(pixels, channels.clone()) }
            }
        },
    );
}

/// # Safety
/// The tile describes this step's operands, and this part writes its outputs.
#[inline(always)]
unsafe fn all_channels<V: Vector, const TAPS: usize, const STRIDE: usize>(
    tile: &Tile,
    writer: &Writer<'_, V>,
) {
    V::outline(
        #[inline(always)]
        move || {
            let (writer, [start, end]) = (*writer, tile.channels);
            for channel in (start..end).step_by(V::LANES) {
                // The last vector overlaps the one before.
                let channel = channel.min(end - V::LANES);
                // SAFETY: the caller's promise.
                unsafe {
                    let sums = accumulate::<V, TAPS, STRIDE>(tile, channel, writer.bias(channel));
                    for (pixel, sum) in sums.into_iter().enumerate() {
                        if pixel < tile.count {
                            writer.write(sum, [pixel, channel], V::LANES);
                        }
                    }
                }
            }
        },
    );
}

/// # Safety
/// As for [`all_channels`], and a whole vector starts at this channel.
#[inline(always)]
unsafe fn accumulate<V: Vector, const TAPS: usize, const STRIDE: usize>(
    tile: &Tile,
    channel: usize,
    bias: V,
) -> [V; PIXELS] {
    let mut sums = [bias; PIXELS];
    for row in 0..tile.rows as isize {
        let mut weights = [bias; TAPS];
        for (tap, weight) in (0..).zip(&mut weights) {
            let position = row * tile.weight_steps[0] + tap * tile.weight_steps[1];
            // SAFETY: the caller's promise.
            *weight = unsafe { V::load(tile.weights.offset(position).add(channel)) };
        }
        let mut x = tile.x.wrapping_offset(row * tile.x_steps[0]).wrapping_add(channel);
        macro_rules! columns {
            ($($column:literal)*) => {$(
                if const { $column < (PIXELS - 1) * STRIDE + TAPS } && tile.inside >> $column & 1 == 1 {
                    // SAFETY: the column is inside the image.
                    spread::<V, TAPS, STRIDE, $column>(unsafe { V::load(x) }, &weights, &mut sums);
                }
                x = x.wrapping_offset(tile.x_steps[1]);
            )*};
        }
        columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
        const { assert!((PIXELS - 1) * STRIDE + TAPS <= 17) };
        _ = x;
    }
    sums
}

/// Adds one input to each sum that reads it.
#[inline(always)]
fn spread<V: Vector, const TAPS: usize, const STRIDE: usize, const COLUMN: usize>(
    x: V,
    weights: &[V; TAPS],
    sums: &mut [V; PIXELS],
) {
    for (pixel, sum) in sums.iter_mut().enumerate() {
        if let Some(&weight) = weights.get(COLUMN.wrapping_sub(pixel * STRIDE)) {
            *sum = x.mul_add(weight, *sum);
        }
    }
}

//! Depthwise convolutions whose width and stride along a row are known.
//!
//! A tile is adjacent outputs of one row. Each input is loaded once for all the taps that read it.

use super::finish::{self, Writer};
use super::{Context, FlushDenormals, Vector};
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
    /// Where the first output goes, and how many there are.
    position: usize,
    count: usize,
    channels: usize,
}

/// # Safety
/// See [`Context`]. The window is `TAPS` adjacent pixels wide and moves by `STRIDE`, nothing lies
/// along the depth, and there is at least a vector of channels.
#[inline(always)]
pub unsafe fn depthwise_rows<V: Vector, const TAPS: usize, const STRIDE: usize>(
    context: &Context<'_>,
) {
    let _flush = FlushDenormals::new();
    let Sliding { x, window: [_, down, across], weights, output, finish, .. } =
        context.table.parameters();
    let [images, _, height, width, channels] = output.shape;
    let writer = Writer::<V>::new(context, context.floats(output, []), finish);
    for (line, pixels) in segments(context.share(images * height * width), width) {
        let [image, h] = unravel(line, [images, height]);
        let rows = down.taps(h, x.shape[2]);
        let top = down.corner(h) + (rows.start * down.dilation) as isize;
        let start = context.floats(x, [image]).wrapping_offset(top * x.strides[2]);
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
                position: (line * width + pixels.start) * channels,
                count: pixels.len(),
                channels,
            };
            // SAFETY: only inputs inside the image are read, and the pixels are this part's.
            unsafe { all_channels::<V, TAPS, STRIDE>(&tile, &writer) }
        }
        let pixels = line * width + pixels.start..line * width + pixels.end;
        // SAFETY: those pixels have just been written.
        unsafe { finish::run_program::<V>(context, finish, pixels, 0..channels, channels) }
    }
}

/// # Safety
/// The tile describes this step's operands, and this part writes its outputs.
#[inline(always)]
unsafe fn all_channels<V: Vector, const TAPS: usize, const STRIDE: usize>(
    tile: &Tile,
    writer: &Writer<V>,
) {
    V::outline(
        #[inline(always)]
        move || {
            for channel in (0..tile.channels).step_by(V::LANES) {
                // The last vector overlaps the one before.
                let channel = channel.min(tile.channels - V::LANES);
                // SAFETY: the caller's promise.
                unsafe {
                    let sums = accumulate::<V, TAPS, STRIDE>(tile, channel, writer.bias(channel));
                    for (pixel, sum) in sums.into_iter().enumerate() {
                        if pixel < tile.count {
                            writer.write(
                                sum,
                                tile.position + pixel * tile.channels + channel,
                                V::LANES,
                            );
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

//! Depthwise convolutions whose width and stride along a row are known.
//!
//! A tile is adjacent outputs of one line. Each input is loaded once for all the taps that read it,
//! and a vector of channels goes down a few lines, which finds most of its inputs in the nearest cache.

use core::ops::Range;

use super::finish::{self, Writer};
use super::sliding::{Block, share};
use super::{Context, FlushDenormals, Held, Vector};
use crate::cpu::context::{blocks, unravel};
use crate::params::Sliding;

/// Enough sums to hide a multiply-add's latency, with registers left for seven weights.
const PIXELS: usize = 7;
const LINES: usize = 4;
/// The weights of a window up to this size stay in registers from line to line.
const HELD: usize = Sliding::SMALL_WINDOW;

/// Tiles that lie one below another.
struct Column<'a> {
    /// The corner of the first window, which may lie in the padding.
    x: *const f32,
    /// The elements from one line to the next, from one row of taps, and from one column.
    x_strides: [isize; 3],
    weights: *const f32,
    weight_strides: [isize; 2],
    /// The rows of taps in a window, and those of each line that are inside the image.
    height: usize,
    rows: &'a [Range<usize>],
    /// A bit for each column of inputs that is inside the image, and that the tile reads.
    inside: u32,
    /// The pixels of a tile, and of a whole line.
    pixels: [usize; 2],
    channels: [usize; 2],
}

/// # Safety
/// See [`Context`]. The window is `TAPS` adjacent pixels wide and moves by `STRIDE`, nothing lies
/// along the depth, a small window is no higher than it is wide, and each part has at least a
/// vector of channels.
#[inline(always)]
pub unsafe fn depthwise_rows<V: Vector, const TAPS: usize, const STRIDE: usize>(
    context: &Context<'_>,
    layer: &Sliding,
) {
    let _flush = FlushDenormals::new();
    // SAFETY: `Sliding::check_depthwise` matches `row_shape` to `TAPS` and `STRIDE`, and leaves
    // each part at least a vector of channels.
    unsafe { compute::<V, TAPS, STRIDE>(context, layer, Held::NEITHER, share::<V>(context, layer)) }
}

/// # Safety
/// As for [`depthwise_rows`], and this part writes that block.
pub(super) unsafe fn compute<V: Vector, const TAPS: usize, const STRIDE: usize>(
    context: &Context<'_>,
    layer: &Sliding,
    held: Held,
    block: Block,
) {
    let each = |column: &Column<'_>, first: usize| {
        V::outline(
            #[inline(always)]
            || {
                let writer = Writer::<V>::new(context, &layer.finish, held).below(first);
                // SAFETY: `columns` cuts each column from the block, and marks the inputs inside
                // the image.
                unsafe {
                    match V::FAVOURS_SPEED && column.is_whole::<TAPS, STRIDE>() {
                        true => column.compute::<V, TAPS, STRIDE, true>(writer),
                        false => column.compute::<V, TAPS, STRIDE, false>(writer),
                    }
                }
            },
        );
    };
    // SAFETY: by the contract this part writes the block, and `each` computes one column of it.
    unsafe { columns::<V>(context, layer, held, block, &each) }
}

/// Gives `each` the columns of a block, with their first pixels. All the shapes share this code.
///
/// # Safety
/// The layer passed `Sliding::check`, this part writes that block, and `each` computes a column.
#[inline(never)]
unsafe fn columns<V: Vector>(
    context: &Context<'_>,
    layer: &Sliding,
    held: Held,
    [pixels, channels]: Block,
    each: &dyn Fn(&Column<'_>, usize),
) {
    let Sliding { x, window: [_, down, across], weights, output, .. } = layer;
    let [images, _, height, width, _] = output.shape;
    // Pixels that lie this far apart share too few sets of the cache for several lines to stay.
    let most_lines = if x.strides[3] % 256 == 0 { 1 } else { LINES };
    let mut first = pixels.start;
    while first < pixels.end {
        let (line, start) = (first / width, first % width);
        let [image, h] = if images == 1 { [0, line] } else { unravel(line, [images, height]) };
        let whole_lines = if start == 0 { (pixels.end - first) / width } else { 0 };
        let lines = whole_lines.min(most_lines).min(height - h).max(1);
        let end = width.min(start + pixels.end - first);
        let rows: [_; LINES] = core::array::from_fn(|at| down.taps(h + at, x.shape[2]));
        let top = (held.input(context, x.address))
            .wrapping_offset(x.position([image]) + down.corner(h) * x.strides[2]);
        for pixels in blocks(start..end, PIXELS) {
            // A whole tile is faster than most of one, so the last may overlap the one before.
            let is_most = V::FAVOURS_SPEED && pixels.len() > PIXELS / 2 + 1;
            let pixels = match is_most {
                true => pixels.end.saturating_sub(PIXELS).max(start)..pixels.end,
                false => pixels,
            };
            let last = across.corner(pixels.end - 1) + across.size as isize;
            let left = across.corner(pixels.start);
            let below = |limit: isize| (1u32 << (limit - left).clamp(0, 31)) - 1;
            let column = Column {
                x: top.wrapping_offset(left * x.strides[3]),
                x_strides: [
                    down.stride as isize * x.strides[2],
                    down.dilation as isize * x.strides[2],
                    x.strides[3],
                ],
                weights: context.floats(weights, []),
                weight_strides: [weights.strides[2], weights.strides[3]],
                height: down.size,
                rows: &rows[..lines],
                inside: below(last.min(x.shape[3] as isize)) & !below(0),
                pixels: [pixels.len(), width],
                channels: [channels.start, channels.end],
            };
            each(&column, line * width + pixels.start);
        }
        let written = first..(line + lines - 1) * width + end;
        first = written.end;
        let output = held.output(context, layer.finish.output.address);
        // SAFETY: `each` has just written those pixels, which `finishes` found in the output.
        unsafe { finish::complete::<V>(context, &layer.finish, output, written, channels.clone()) }
    }
}

/// Whether a column of inputs lies between the centres of a tile's first and last windows.
const fn is_central(column: usize, [taps, stride]: [usize; 2]) -> bool {
    taps / 2 <= column && column <= (PIXELS - 1) * stride + taps / 2
}

impl Column<'_> {
    /// Whether its tiles have all their pixels, and only their outer inputs may be padding.
    #[inline(always)]
    fn is_whole<const TAPS: usize, const STRIDE: usize>(&self) -> bool {
        let central =
            (0..32).filter(|&at| is_central(at, [TAPS, STRIDE])).fold(0, |all, at| all | 1 << at);
        self.pixels[0] == PIXELS && self.inside & central == central
    }

    /// # Safety
    /// [`columns`] made it for this writer's pixel, with at least a vector of channels. With
    /// `WHOLE`, it [`Self::is_whole`].
    #[inline(always)]
    unsafe fn compute<V: Vector, const TAPS: usize, const STRIDE: usize, const WHOLE: bool>(
        &self,
        writer: Writer<'_, V>,
    ) {
        let [start, end] = self.channels;
        for channel in (start..end).step_by(V::LANES) {
            // The last vector overlaps the one before.
            let channel = channel.min(end - V::LANES);
            // SAFETY: by the contract a whole vector of channels starts here, and the output has
            // the tiles. `rows` names only taps whose line is inside the image.
            unsafe {
                let bias = writer.bias(channel);
                let mut small = [[bias; TAPS]; HELD];
                if TAPS == HELD {
                    for (row, weights) in small.iter_mut().enumerate() {
                        *weights = self.weights(row.min(self.height - 1), channel);
                    }
                }
                let (mut x, mut writer) = (self.x.wrapping_add(channel), writer);
                for rows in self.rows {
                    let (mut sums, row) = ([bias; PIXELS], |row: usize| {
                        x.wrapping_offset(row as isize * self.x_strides[1])
                    });
                    if TAPS == HELD {
                        macro_rules! rows {
                            ($($at:literal)*) => {$(if rows.contains(&$at) {
                                self.add_row::<V, TAPS, STRIDE, WHOLE>(row($at), &small[$at], &mut sums);
                            })*};
                        }
                        rows!(0 1 2);
                    } else {
                        for at in rows.clone() {
                            self.add_row::<V, TAPS, STRIDE, WHOLE>(
                                row(at),
                                &self.weights(at, channel),
                                &mut sums,
                            );
                        }
                    }
                    writer.write_down(sums, if WHOLE { PIXELS } else { self.pixels[0] }, channel);
                    (x, writer) =
                        (x.wrapping_offset(self.x_strides[0]), writer.below(self.pixels[1]));
                }
            }
        }
    }

    /// # Safety
    /// The window has that row, and a whole vector starts at that channel.
    #[inline(always)]
    unsafe fn weights<V: Vector, const TAPS: usize>(
        &self,
        row: usize,
        channel: usize,
    ) -> [V; TAPS] {
        let mut weights = [V::splat(0.0); TAPS];
        for (tap, weight) in (0..).zip(&mut weights) {
            let position = row as isize * self.weight_strides[0] + tap * self.weight_strides[1];
            // SAFETY: `Sliding::check` gives the weights the window's shape, with adjacent
            // channels.
            *weight = unsafe { V::load(self.weights.offset(position).add(channel)) };
        }
        weights
    }

    /// # Safety
    /// `x` is in a line of the image, with a vector of channels in each column that is `inside`.
    /// With `WHOLE`, the central ones are.
    #[cfg_attr(not(unoptimised), inline(always))]
    unsafe fn add_row<V: Vector, const TAPS: usize, const STRIDE: usize, const WHOLE: bool>(
        &self,
        x: *const f32,
        weights: &[V; TAPS],
        sums: &mut [V; PIXELS],
    ) {
        let (inside, stride) = (self.inside, 4 * self.x_strides[2]);
        // Were the addresses known, they would all be worked out ahead, and spilled.
        let mut at = V::opaque(x.addr() as isize);
        macro_rules! columns {
            ($($column:literal)*) => {$(
                let is_inside = const { WHOLE && is_central($column, [TAPS, STRIDE]) } || inside >> $column & 1 == 1;
                if const { $column < (PIXELS - 1) * STRIDE + TAPS } && is_inside {
                    // SAFETY: `inside` has a bit only for the columns that the image has.
                    spread::<V, TAPS, STRIDE, $column>(unsafe { V::load(x.with_addr(at as usize)) }, weights, sums);
                }
                at = V::opaque(at.wrapping_add(stride));
            )*};
        }
        columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
        const { assert!((PIXELS - 1) * STRIDE + TAPS <= 17) };
        _ = at;
    }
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

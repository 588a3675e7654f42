//! Depthwise convolutions on dot products.
//!
//! The lines under a window are first interleaved, so that one lane holds a group of taps of one
//! channel. A panel holds the sum that each channel starts from, and then `[group of lines, tap
//! along the line, channel]` in lanes.

use core::ops::Range;
use core::ptr::null;

use super::writer::{self, Writer, each_row};
use super::{Context, Lanes};
use crate::cpu::context::{blocks, unravel};
use crate::params::{CodeDepthwise, Windows};

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn depthwise<V: Lanes, const PIXELS: usize, const VECTORS: usize>(
    context: &Context<'_>,
    parameters: &CodeDepthwise,
) {
    let CodeDepthwise { left: Windows { x, window, outputs }, rescaling, .. } = parameters;
    let ([deep, high, wide], channels) = (window, x.shape[5]);
    let groups = (deep.size * high.size).div_ceil(V::GROUP);
    let scratch = context.element(&parameters.scratch, [context.part]);
    for line in context.share(x.shape[1] * outputs[0] * outputs[1]) {
        for pixels in blocks(0..outputs[2], parameters.pixel_block) {
            let span = (pixels.len() - 1) * wide.stride + (wide.size - 1) * wide.dilation + 1;
            let (pixel, first) = (4 * channels, line * outputs[2] + pixels.start);
            let taps = Taps {
                groups: (groups, span * pixel),
                along: (wide.size, wide.dilation * pixel),
                stride: wide.stride * pixel,
                differ: !parameters.uniform.get(),
            };
            let inputs = wide.corner(pixels.start)..wide.corner(pixels.start) + span as isize;
            // SAFETY: `CodeDepthwise::check` gives the scratch space a block's span and the
            // overrun, and the weights a panel for each `index`. The outputs are this part's.
            unsafe {
                interleave::<V>(context, parameters, line, inputs, groups, scratch);
                for (index, channel) in (0..channels).step_by(VECTORS * V::LANES).enumerate() {
                    let writer = Writer::new(context, rescaling, [0, first, channel]);
                    let (from, panel) =
                        (scratch.add(4 * channel), context.element(&parameters.weights, [index]));
                    convolve::<V, PIXELS, VECTORS>(from, &taps, panel, pixels.len(), &writer);
                }
                writer::look_up::<V>(context, rescaling, [0, first, 0], [pixels.len(), channels]);
            }
        }
    }
}

/// Where the taps lie among the interleaved inputs: counts, and distances in bytes.
struct Taps {
    groups: (usize, usize),
    along: (usize, usize),
    /// From one output to the next.
    stride: usize,
    /// Whether each has weights of its own.
    differ: bool,
}

/// Writes `[group, pixel, channel]` for the pixels `inputs` of the lines under one line of outputs.
///
/// # Safety
/// The line exists, and `to` has room for that and the overrun.
#[inline(always)]
unsafe fn interleave<V: Lanes>(
    context: &Context<'_>,
    parameters: &CodeDepthwise,
    line: usize,
    inputs: Range<isize>,
    groups: usize,
    mut to: *mut u8,
) {
    let Windows { x, window: [deep, high, _], outputs } = &parameters.left;
    let ([image, d, h], channels) =
        (unravel(line, [x.shape[1], outputs[0], outputs[1]]), x.shape[5]);
    let start = inputs.start.max(0).min(inputs.end);
    let end = inputs.end.min(x.shape[4] as isize).max(start);
    let [before, inside, after] = [start - inputs.start, end - start, inputs.end - end]
        .map(|pixels| pixels as usize * channels);
    let (zero, mut tap) = (parameters.zero as u8, [0, 0]);
    for _ in 0..groups {
        let mut rows = [null(); 4];
        for row in &mut rows[..V::GROUP] {
            let d = (deep.corner(d) + (tap[0] * deep.dilation) as isize) as usize;
            let h = (high.corner(h) + (tap[1] * high.dilation) as isize) as usize;
            if tap[0] < deep.size && d < x.shape[2] && h < x.shape[3] {
                *row = context.element(x, [0, image, d, h]).wrapping_offset(start * x.strides[4]);
            }
            tap = if tap[1] + 1 < high.size { [tap[0], tap[1] + 1] } else { [tap[0] + 1, 0] };
        }
        for (rows, count) in [([null(); 4], before), (rows, inside), ([null(); 4], after)] {
            // SAFETY: `CodeDepthwise::check` makes the `inside` bytes of a row adjacent. A stretch
            // may overrun into the next, and the last into the contract's room.
            unsafe {
                V::interleave(rows, zero, to, count);
                to = to.add(4 * count);
            }
        }
    }
}

/// # Safety
/// `from` has the taps of that many outputs and then the overrun, and the panel has their weights.
/// This part writes those outputs.
#[inline(always)]
unsafe fn convolve<V: Lanes, const PIXELS: usize, const VECTORS: usize>(
    from: *const u8,
    taps: &Taps,
    panel: *const u8,
    outputs: usize,
    writer: &Writer<V>,
) {
    V::outline(
        #[inline(always)]
        move || {
            for first in (0..outputs).step_by(PIXELS) {
                let (count, mut panel) =
                    (PIXELS.min(outputs - first), panel.cast::<[V; VECTORS]>());
                // SAFETY: by the contract the panel has its first sums and each tap's weights. A
                // load past the last channel ends within `CodeDepthwise::OVERRUN`.
                unsafe {
                    let (mut sums, mut corners) =
                        ([panel.read_unaligned(); PIXELS], [from; PIXELS]);
                    let (start, stride) = (from.add(first * taps.stride), taps.stride as isize);
                    each_row!(corners, start, stride, count, |corner, address| *corner = address);
                    for group in 0..taps.groups.0 {
                        for tap in 0..taps.along.0 {
                            let weights = panel.add(1).read_unaligned();
                            panel = panel.add(taps.differ.into());
                            let offset = group * taps.groups.1 + tap * taps.along.1;
                            for (sums, corner) in sums.iter_mut().zip(corners) {
                                for (at, sum) in sums.iter_mut().enumerate() {
                                    let codes = V::load(corner.add(offset + at * size_of::<V>()));
                                    *sum = sum.dot(codes, weights[at]);
                                }
                            }
                        }
                    }
                    writer.write_sums(sums, first, count);
                }
            }
        },
    );
}

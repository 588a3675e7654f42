//! Depthwise convolutions and pools, with a vector of channels in each register.

use core::ops::Range;

use super::finish::{self, Writer};
use super::{Context, FlushDenormals, Held, Vector, load_up_to, math};
use crate::Combine;
use crate::cpu::context::{segments, unravel};
use crate::params::{Finish, Sliding};

const WEIGHTED: u8 = 0;
const SUM: u8 = 1;
const MAX: u8 = 2;

/// The pixels that share each load of a weight.
const PIXELS: usize = 4;

/// Some pixels of the output, and some of their channels.
pub(super) type Block = [Range<usize>; 2];

/// This part's share of the output.
#[inline(always)]
pub(super) fn share<V: Vector>(context: &Context<'_>, layer: &Sliding) -> Block {
    let ([pixels, channels], unit) = (layer.finish.output.shape, layer.column_block);
    let [pixels, units] = context.grid_share([pixels, channels.div_ceil(unit)], layer.column_parts);
    let block = [pixels, units.start * unit..channels.min(units.end * unit)];
    finish::claim::<V>(context, &layer.finish.output, &block);
    block
}

/// # Safety
/// See [`Context`]. The weights are padded to whole vectors of channels.
#[inline(always)]
pub unsafe fn depthwise<V: Vector>(context: &Context<'_>, layer: &Sliding) {
    let _flush = FlushDenormals::new();
    // SAFETY: `Sliding::check_depthwise` requires weights, and starts each part's channels on a
    // whole vector of them.
    unsafe { compute_depthwise::<V>(context, layer, Held::NEITHER, share::<V>(context, layer)) }
}

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn pool<V: Vector>(context: &Context<'_>, layer: &Sliding) {
    // SAFETY: the layer passed `Sliding::check_pool`, and the block is this part's share.
    unsafe { compute_pool::<V>(context, layer, Held::NEITHER, share::<V>(context, layer)) }
}

/// # Safety
/// As for [`slide`], with kernels that read weights.
#[inline(never)]
pub(super) unsafe fn compute_depthwise<V: Vector>(
    context: &Context<'_>,
    layer: &Sliding,
    held: Held,
    block: Block,
) {
    // SAFETY: the contract is that of `slide`, with the weights that these kernels read.
    unsafe { slide::<V>(context, layer, held, block, merging::<V, WEIGHTED>()) }
}

/// # Safety
/// As for [`slide`].
#[inline(never)]
pub(super) unsafe fn compute_pool<V: Vector>(
    context: &Context<'_>,
    layer: &Sliding,
    held: Held,
    block: Block,
) {
    let kernels =
        if layer.op.get() == Combine::Max { merging::<V, MAX>() } else { merging::<V, SUM>() };
    // SAFETY: the contract is that of `slide`, and these kernels read no weights.
    unsafe { slide::<V>(context, layer, held, block, kernels) }
}

/// The kernels for one pixel, and for a group of them.
type Kernels = [unsafe fn(&Taps, &Context<'_>, &Finish, Held); 2];

fn merging<V: Vector, const MERGE: u8>() -> Kernels {
    [all_channels::<V, MERGE, 1, 4>, all_channels::<V, MERGE, PIXELS, 2>]
}

/// The taps of some adjacent outputs that fall inside the input. Strides count elements.
#[derive(Clone, Copy)]
struct Taps {
    x: *const f32,
    weights: *const f32,
    counts: [usize; 3],
    x_strides: [isize; 3],
    weight_strides: [isize; 3],
    /// From one output's first tap to the next one's.
    pixel_stride: isize,
    channels: [usize; 2],
    /// The first output.
    pixel: usize,
}

impl Taps {
    /// Keeps some of the taps along one axis.
    #[inline(always)]
    fn narrow(&mut self, axis: usize, taps: Range<usize>) {
        self.x = self.x.wrapping_offset(taps.start as isize * self.x_strides[axis]);
        self.weights =
            self.weights.wrapping_offset(taps.start as isize * self.weight_strides[axis]);
        self.counts[axis] = taps.len();
    }
}

/// # Safety
/// The layer passed `Sliding::check`, and this part writes that block. If the kernels read
/// weights, the layer has them and the block's channels start on a whole vector.
#[inline(never)]
unsafe fn slide<V: Vector>(
    context: &Context<'_>,
    layer: &Sliding,
    held: Held,
    block: Block,
    kernels: Kernels,
) {
    let Sliding { x, window, weights, output, finish, .. } = layer;
    let ([images, depth, height, width, _], [pixels, channels]) = (output.shape, block);
    let output = held.output(context, finish.output.address);
    let interior = window[2].interior(x.shape[3]);
    for (line, pixels) in segments(pixels, width) {
        let [image, d, h] = unravel(line, [images, depth, height]);
        let corner = window[0].corner(d) * x.strides[1] + window[1].corner(h) * x.strides[2];
        let mut rows = Taps {
            x: held.input(context, x.address).wrapping_offset(x.position([image]) + corner),
            weights: context.floats(weights, []),
            counts: [0; 3],
            x_strides: [0, 1, 2].map(|axis| window[axis].dilation as isize * x.strides[axis + 1]),
            weight_strides: [weights.strides[1], weights.strides[2], weights.strides[3]],
            pixel_stride: window[2].stride as isize * x.strides[3],
            channels: [channels.start, channels.end],
            pixel: 0,
        };
        rows.narrow(0, window[0].taps(d, x.shape[1]));
        rows.narrow(1, window[1].taps(h, x.shape[2]));
        let inside = interior.start.max(pixels.start)..interior.end.min(pixels.end);
        let mut pixel = pixels.start;
        while pixel < pixels.end {
            let grouped = inside.len() >= PIXELS && inside.contains(&pixel);
            // The last group overlaps the one before, unless one pixel is left.
            let grouped = grouped && pixel + 1 < inside.end;
            if grouped {
                pixel = pixel.min(inside.end - PIXELS);
            }
            let mut taps = Taps { pixel: line * width + pixel, ..rows };
            taps.x = taps.x.wrapping_offset(window[2].corner(pixel) * x.strides[3]);
            taps.narrow(2, window[2].taps(pixel, x.shape[3]));
            // SAFETY: `narrow` left only taps inside the input, and a group lies in the interior.
            // `Sliding::check` gives the input, the weights and the output these channels.
            unsafe { kernels[usize::from(grouped)](&taps, context, finish, held) }
            pixel += if grouped { PIXELS } else { 1 };
        }
        let pixels = line * width + pixels.start..line * width + pixels.end;
        // SAFETY: the loop has just written those pixels, which `finishes` found in the output.
        unsafe { finish::complete::<V>(context, finish, output, pixels, channels.clone()) }
    }
}

/// # Safety
/// The taps of `COUNT` pixels lie in the input, and this part writes those pixels.
unsafe fn all_channels<V: Vector, const MERGE: u8, const COUNT: usize, const VECTORS: usize>(
    taps: &Taps,
    context: &Context<'_>,
    finish: &Finish,
    held: Held,
) {
    V::outline(
        #[inline(always)]
        move || {
            let writer = &Writer::<V>::new(context, finish, held);
            let [mut channel, end] = taps.channels;
            // SAFETY: the taps are this function's own, and no tile has lanes past `end`.
            unsafe {
                while channel + VECTORS * V::LANES <= end {
                    tile::<V, MERGE, COUNT, VECTORS>(taps, writer, channel, V::LANES);
                    channel += VECTORS * V::LANES;
                }
                while channel < end {
                    tile::<V, MERGE, COUNT, 1>(taps, writer, channel, end - channel);
                    channel += V::LANES;
                }
            }
        },
    );
}

/// # Safety
/// As for [`all_channels`], and each vector from `channel` has `lanes` channels or is whole.
#[inline(always)]
unsafe fn tile<V: Vector, const MERGE: u8, const COUNT: usize, const VECTORS: usize>(
    taps: &Taps,
    writer: &Writer<'_, V>,
    channel: usize,
    lanes: usize,
) {
    let mut start = [V::splat(if MERGE == MAX { f32::NEG_INFINITY } else { 0.0 }); VECTORS];
    // SAFETY: by the contract each tap and each output has these channels. `Sliding::check` pads
    // the weights to whole vectors, and `channel` starts one.
    unsafe {
        if MERGE == WEIGHTED {
            for (vector, start) in start.iter_mut().enumerate() {
                *start = writer.bias(channel + vector * V::LANES);
            }
        }
        let mut sums = [start; COUNT];
        for d in 0..taps.counts[0] as isize {
            for h in 0..taps.counts[1] as isize {
                let mut x = taps
                    .x
                    .wrapping_offset(d * taps.x_strides[0] + h * taps.x_strides[1])
                    .wrapping_add(channel);
                let mut weights = (taps.weights.wrapping_add(channel))
                    .wrapping_offset(d * taps.weight_strides[0] + h * taps.weight_strides[1]);
                let mut left = taps.counts[2] as isize;
                while left > 0 {
                    // Unrolling this would only take room.
                    left = V::opaque(left - 1);
                    for vector in 0..VECTORS {
                        let at = vector * V::LANES;
                        let weight =
                            if MERGE == WEIGHTED { V::load(weights.add(at)) } else { start[0] };
                        for (pixel, sums) in sums.iter_mut().enumerate() {
                            let x = load_up_to::<V>(
                                x.offset(pixel as isize * taps.pixel_stride).add(at),
                                lanes,
                            );
                            sums[vector] = match MERGE {
                                WEIGHTED => x.mul_add(weight, sums[vector]),
                                SUM => sums[vector].add(x),
                                _ => math::max(sums[vector], x),
                            };
                        }
                    }
                    x = x.wrapping_offset(taps.x_strides[2]);
                    weights = weights.wrapping_offset(taps.weight_strides[2]);
                }
            }
        }
        for (pixel, sums) in sums.into_iter().enumerate() {
            for (vector, sum) in sums.into_iter().enumerate() {
                writer.write(sum, [taps.pixel + pixel, channel + vector * V::LANES], lanes);
            }
        }
    }
}

//! Products, convolutions and pools, which read each window where it lies and skip its padding.

use core::slice::from_raw_parts;

use super::finish::{self, Finish, RUN};
use super::rescale::each_run;
use crate::cpu::Context;
use crate::cpu::context::unravel;
use crate::params::{CodeDepthwise, CodePool, CodeProduct, Windows};

/// Calls `visit` for the taps of a row that lie inside the input, with the address of a tap, its
/// number in the window, and how many follow it directly, itself included, if `joins` allows that.
#[inline(never)]
fn each_tap(
    context: &Context<'_>,
    Windows { x, window: [deep, high, wide], outputs }: &Windows,
    [batch, row]: [usize; 2],
    joins: bool,
    visit: &mut dyn FnMut(*const u8, usize, usize),
) {
    let [image, d, h, w] = unravel(row, [x.shape[1], outputs[0], outputs[1], outputs[2]]);
    let along = wide.taps(w, x.shape[4]);
    let joins = joins && wide.dilation == 1 && x.strides[4] == x.shape[5] as isize;
    let length = if joins { along.len().max(1) } else { 1 };
    for tap_d in deep.taps(d, x.shape[2]) {
        for tap_h in high.taps(h, x.shape[3]) {
            for tap_w in along.clone().step_by(length) {
                let [d, h, w] = [(deep, d, tap_d), (high, h, tap_h), (wide, w, tap_w)].map(
                    |(axis, output, tap)| {
                        (axis.corner(output) as usize).wrapping_add(tap * axis.dilation)
                    },
                );
                let tap = (tap_d * high.size + tap_h) * wide.size + tap_w;
                visit(context.element(x, [batch, image, d, h, w]), tap, length);
            }
        }
    }
}

/// The right side is `i8` with its depth adjacent.
///
/// # Safety
/// See [`Context`].
#[inline(never)]
pub unsafe fn product(context: &Context<'_>, parameters: &CodeProduct, finish: Finish) {
    let CodeProduct { left, right, zeros, rescaling, .. } = parameters;
    let (channels, [zero, weight_zero]) = (left.x.shape[5], zeros.map(|zero| zero as i16));
    each_run(context, rescaling.output.shape, |corner @ [batch, row, column], count| {
        let mut sums = [0i32; RUN];
        each_tap(context, left, [batch, row], true, &mut |from, tap, taps| {
            let mut weights = context.element(right, [batch, column, tap * channels]).cast::<i8>();
            for sum in sums.iter_mut().take(count) {
                // SAFETY: `each_tap` gives adjacent taps inside the input, and `CodeProduct::check`
                // gives each column a byte for each channel of each tap.
                let pairs = unsafe {
                    let codes = from_raw_parts(from.cast::<i8>(), taps * channels);
                    codes.iter().zip(from_raw_parts(weights, taps * channels))
                };
                *sum = pairs.fold(*sum, |sum, (&code, &weight)| {
                    let (code, weight) = (i16::from(code) - zero, i16::from(weight) - weight_zero);
                    sum.wrapping_add(i32::from(code) * i32::from(weight))
                });
                weights = weights.wrapping_offset(right.strides[1]);
            }
        });
        // SAFETY: `each_run` gives a run of this part's, in an output that passed
        // `Rescaling::check`.
        unsafe { finish(context, rescaling, corner, &mut sums[..count]) }
    });
}

/// Each column is a panel, laid out as the vector kernels' are.
///
/// # Safety
/// See [`Context`].
pub unsafe fn weight_only<const BITS: usize>(context: &Context<'_>, parameters: &CodeProduct) {
    const BLOCK: usize = CodeProduct::BLOCK;
    let CodeProduct { left, panels, rescaling, .. } = parameters;
    let channels = left.x.shape[5];
    each_run(context, rescaling.output.shape, |corner @ [batch, row, column], count| {
        let mut sums = [0f32; RUN];
        each_tap(context, left, [batch, row], true, &mut |from, tap, taps| {
            for (sum, column) in sums.iter_mut().zip(column..column + count) {
                let panel = context.element(panels, [batch, column]).cast::<i8>();
                // SAFETY: `each_tap` gives adjacent taps inside the input. `CodeProduct::check_for`
                // makes them 4 bytes wide, and gives each column their weights and scales.
                unsafe {
                    for (x, at) in from_raw_parts(from.cast::<f32>(), taps * channels)
                        .iter()
                        .zip(tap * channels..)
                    {
                        *sum += x * if BITS == 8 {
                            f32::from(*panel.add(at))
                        } else {
                            let block = panel.add(at / BLOCK * (4 + BLOCK / 2));
                            let code = *block.add(4 + at % BLOCK / 2) << (4 - at % 2 * 4) >> 4;
                            f32::from(code) * block.cast::<f32>().read_unaligned()
                        };
                    }
                }
            }
        });
        // SAFETY: `each_run` gives a run of this part's, in an output that passed
        // `Rescaling::check`.
        unsafe { finish::floats(context, rescaling, corner, &sums[..count]) }
    });
}

/// # Safety
/// See [`Context`].
#[inline(never)]
pub unsafe fn depthwise(context: &Context<'_>, parameters: &CodeDepthwise, finish: Finish) {
    let CodeDepthwise { left, weights, zero, rescaling, .. } = parameters;
    each_run(context, rescaling.output.shape, |corner @ [_, row, channel], count| {
        let mut sums = [0i32; RUN];
        each_tap(context, left, [0, row], false, &mut |from, tap, _| {
            // SAFETY: `each_tap` gives a tap inside the input, and `CodeDepthwise::check` gives it
            // and its weights an adjacent byte for each channel of the output.
            let pairs = unsafe {
                let weights = context.element(weights, [tap, channel]).cast::<i8>();
                from_raw_parts(from.add(channel).cast::<i8>(), count)
                    .iter()
                    .zip(from_raw_parts(weights, count))
            };
            for (sum, (&code, &weight)) in sums.iter_mut().zip(pairs) {
                *sum = sum.wrapping_add((i32::from(code) - *zero as i32) * i32::from(weight));
            }
        });
        // SAFETY: `each_run` gives a run of this part's, in an output that passed
        // `Rescaling::check`.
        unsafe { finish(context, rescaling, corner, &mut sums[..count]) }
    });
}

/// # Safety
/// See [`Context`].
pub unsafe fn max_pool(context: &Context<'_>, parameters: &CodePool) {
    let CodePool { left, output } = parameters;
    // Flipping the top bit gives `u8` the order of `i8`.
    let flip = if output.dtype.get().is_signed() { 0 } else { i8::MIN };
    for row in context.share(output.shape[0]) {
        // SAFETY: `CodePool::check` makes the output dense bytes, and the pixel is this part's.
        let greatest = unsafe {
            core::slice::from_raw_parts_mut(
                context.element(output, [row]).cast::<i8>(),
                output.shape[1],
            )
        };
        greatest.fill(i8::MIN ^ flip);
        each_tap(context, left, [0, row], false, &mut |from, _, _| {
            // SAFETY: `each_tap` gives a tap inside the input, and `CodePool::check` gives it as
            // many adjacent channels as the output.
            let codes = unsafe { from_raw_parts(from.cast::<i8>(), output.shape[1]) };
            for (greatest, &code) in greatest.iter_mut().zip(codes) {
                *greatest = (*greatest ^ flip).max(code ^ flip) ^ flip;
            }
        });
    }
}

//! A depthwise convolution that reads 16-bit activations, so that the products beside it can keep to them.

use core::ops::Range;

use super::{Context, Lines, Sink, Sums, Vector, floats};
use crate::cpu::context::blocks;
use crate::params::{HalfDepthwise, MATRIX_SIDE as SIDE};

/// The adjacent outputs that share each load.
const PIXELS: usize = 7;
/// The lines that a slice of channels goes down, finding most of its inputs in the nearest cache.
const LINES: usize = 4;

/// Widens `bf16` without moving any to another lane.
pub trait Unzip: Lines {
    /// The even and the odd numbers of a line.
    fn unzip(line: Self::V) -> [Self::V; 2];
}

/// `sink` takes the first channel of a slice.
///
/// # Safety
/// See [`Context`]. The sinks write the layer's output.
#[inline(always)]
pub(in crate::cpu) unsafe fn depthwise<U: Unzip, S: Sink>(
    context: &Context<'_>,
    layer: &HalfDepthwise,
    sink: impl Fn(usize) -> S,
) {
    let [images, _, _, channels] = layer.x.shape;
    let grid = ([images * layer.outputs[0], channels.div_ceil(SIDE)], layer.column_parts);
    for [share, slices, _] in context.grid_pieces(grid, LINES, true) {
        for lines in blocks(share, LINES) {
            for channel in slices.clone().map(|slice| slice * SIDE) {
                let mut sink = sink(channel);
                sink.skip(lines.start * layer.outputs[1]);
                let slice = Slice { context, layer, channel, lines: lines.clone() };
                // SAFETY: the rule allows these windows, and this part has claimed the piece.
                unsafe {
                    match (layer.window[1].size, layer.window[1].stride) {
                        (3, 1) => slice.compute::<U, S, 3, 1>(sink),
                        (3, _) => slice.compute::<U, S, 3, 2>(sink),
                        (_, 1) => slice.compute::<U, S, 5, 1>(sink),
                        _ => slice.compute::<U, S, 5, 2>(sink),
                    }
                }
            }
        }
    }
}

/// Some lines of up to 32 channels.
struct Slice<'a> {
    context: &'a Context<'a>,
    layer: &'a HalfDepthwise,
    channel: usize,
    lines: Range<usize>,
}

impl Slice<'_> {
    /// # Safety
    /// The window is `TAPS` wide and moves by `STRIDE`. This part writes the slice, where the sink is.
    #[inline(always)]
    unsafe fn compute<U: Unzip, S: Sink, const TAPS: usize, const STRIDE: usize>(
        self,
        mut sink: S,
    ) {
        let Self { context, layer, channel, lines } = self;
        let HalfDepthwise { x, window: [down, across], outputs: [height, width], weights, .. } =
            layer;
        let (bytes, step) = (2 * (x.shape[3] - channel), 2 * x.strides[2]);
        U::outline(
            #[inline(always)]
            // SAFETY: `taps` and `inside` keep each pixel in the image, and `bytes` ends its channels.
            // The rule pads the weights of each tap to whole slices.
            move || unsafe {
                for line in lines {
                    let (image, h) = (line / height, line % height);
                    let rows = down.taps(h, x.shape[1]);
                    let top = context.element(x, [image, 0, 0, channel]);
                    let top = top.wrapping_offset(2 * down.corner(h) * x.strides[1]);
                    for pixels in blocks(0..*width, PIXELS) {
                        let left = across.corner(pixels.start);
                        let below = |limit: isize| (1u32 << (limit - left).clamp(0, 31)) - 1;
                        let inside = below(x.shape[2] as isize) & !below(0);
                        let mut sums = [[U::V::splat(0.0); 2]; PIXELS];
                        for row in rows.clone() {
                            let mut taps = [[U::V::splat(0.0); 2]; TAPS];
                            for (at, tap) in taps.iter_mut().enumerate() {
                                *tap = floats(context.floats(weights, [row, at, channel]), SIDE);
                            }
                            let by = 2 * (row * down.dilation) as isize * x.strides[1];
                            let first = top.wrapping_offset(by + left * step);
                            macro_rules! add {
                                ($bytes:expr) => {
                                    add_row::<U, TAPS, STRIDE>(
                                        (first, step, $bytes),
                                        inside,
                                        &taps,
                                        &mut sums,
                                    )
                                };
                            }
                            // A whole slice needs no masks.
                            if bytes >= 2 * SIDE { add!(2 * SIDE) } else { add!(bytes) }
                        }
                        for [even, odd] in &mut sums {
                            [*even, *odd] = even.interleave(*odd);
                        }
                        let mut stored = sums;
                        let mut sums: *mut Sums = stored.as_mut_ptr().cast();
                        for rows in blocks(0..pixels.len(), S::GRAIN) {
                            sink.write(sums, rows.len());
                            sink.skip(rows.len());
                            sums = sums.add(rows.len());
                        }
                    }
                }
            },
        );
    }
}

/// # Safety
/// Each column from `first` that has a bit `inside` has those bytes.
#[inline(always)]
unsafe fn add_row<U: Unzip, const TAPS: usize, const STRIDE: usize>(
    (first, step, bytes): (*const u8, isize, usize),
    inside: u32,
    taps: &[[U::V; 2]; TAPS],
    sums: &mut [[U::V; 2]; PIXELS],
) {
    // Were the addresses known, they would all be worked out ahead, and spilled.
    let mut at = U::V::opaque(first.addr() as isize);
    macro_rules! columns {
        ($($column:literal)*) => {$(
            if const { $column < (PIXELS - 1) * STRIDE + TAPS } && inside >> $column & 1 == 1 {
                // SAFETY: by the contract this column has the bytes.
                let x = U::unzip(unsafe { U::load_bytes(first.with_addr(at as usize), bytes) });
                for (pixel, sums) in sums.iter_mut().enumerate() {
                    if let Some(tap) = taps.get(usize::wrapping_sub($column, pixel * STRIDE)) {
                        *sums = [x[0].mul_add(tap[0], sums[0]), x[1].mul_add(tap[1], sums[1])];
                    }
                }
            }
            at = U::V::opaque(at.wrapping_add(step));
        )*};
    }
    columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
    _ = at;
}

//! The rows of a convolution, read as windows of its image.
//!
//! The windows of a block of outputs lie in one stretch of the padded image. Only that band is ever
//! made, and an image without padding is read where it lies.

use core::ops::Range;

use super::patches::{clear, copy};
use super::tile::Left;
use super::{Context, Held, Vector};
use crate::cpu::context::segments;
use crate::params::Band;

/// The windows of some outputs of a plane, which count through all the images.
///
/// # Safety
/// The band passed `Product::check`, and the rows are at most `row_block` outputs of one plane.
#[inline(always)]
pub(super) unsafe fn load<'a, V: Vector>(
    context: &Context<'a>,
    band: &Band,
    held: Held,
    plane: usize,
    rows: &Range<usize>,
) -> Left<'a> {
    let Band { x, window, outputs: [planes, _, width], padded, steps: strides, .. } = band;
    let image = held.input(context, x.address).wrapping_offset(x.position([plane / planes]));
    let corner = |row: usize| {
        [
            plane % planes * window[0].stride,
            row / width * window[1].stride,
            row % width * window[2].stride,
        ]
    };
    let [d, h, w] = corner(rows.start);
    let row = if band.scratch.is_none() {
        image.wrapping_offset(x.position([0, d, h, w]))
    } else {
        let position = |[d, h, w]: [usize; 3]| (d * padded[1] + h) * padded[2] + w;
        let reach = position(window.map(|axis| axis.extent() - 1)) + 1;
        let pixels = position([d, h, w])..position(corner(rows.end - 1)) + reach;
        let scratch = context.floats(&band.scratch, [context.part]);
        // SAFETY: `check_band` gives each plane of the scratch space the longest stretch that
        // `row_block` windows span, and a vector more. A chain holds the lines in that stretch.
        unsafe { pad::<V>(band, image, pixels, scratch) };
        scratch
    };
    let row_stride = window[2].stride as isize * strides[2];
    Left {
        row,
        row_stride,
        rows_in_line: [width - rows.start % width, *width],
        line_skip: window[1].stride as isize * strides[1] - *width as isize * row_stride,
        runs: context.table.list(band.runs),
        run_length: band.run_length,
    }
}

/// One group's channels of those windows, and a slice of their depth that is whole runs.
#[inline(always)]
pub(super) fn narrow<'a>(
    band: &Band,
    whole: Left<'a>,
    group: usize,
    slice: &Range<usize>,
) -> Left<'a> {
    let runs = match slice.len() == whole.runs.len() * band.run_length {
        true => whole.runs,
        false => &whole.runs[slice.start / band.run_length..slice.end / band.run_length],
    };
    Left { row: whole.row.wrapping_offset(group as isize * band.steps[3]), runs, ..whole }
}

/// Copies a stretch of the padded image, in order and in whole vectors.
///
/// # Safety
/// `image` is one of `band.x`, and each plane of `scratch` has room for the stretch and a vector.
#[inline(always)]
unsafe fn pad<V: Vector>(band: &Band, image: *const f32, pixels: Range<usize>, scratch: *mut f32) {
    V::outline(
        #[inline(always)]
        move || {
            let Band { x, window, padded, .. } = band;
            let (planes, unit, left) =
                (band.scratch.shape[1], band.steps[2] as usize, window[2].before);
            for plane in 0..planes {
                let mut to = scratch.wrapping_offset(plane as isize * band.scratch.strides[1]);
                for (line, pixels) in segments(pixels.clone(), padded[2]) {
                    let (d, h) = if line < padded[1] {
                        (0, line)
                    } else {
                        (line / padded[1], line % padded[1])
                    };
                    let (d, h) =
                        (d.wrapping_sub(window[0].before), h.wrapping_sub(window[1].before));
                    let width = if d < x.shape[1] && h < x.shape[2] { x.shape[3] } else { 0 };
                    let [start, end] =
                        [left, left + width].map(|at| at.clamp(pixels.start, pixels.end));
                    let at = |pixel: usize| to.wrapping_add((pixel - pixels.start) * unit);
                    let from = |pixel: usize| {
                        image.wrapping_offset(x.position([0, d, h, pixel - left, plane]))
                    };
                    // SAFETY: the pixels from `start` to `end` were clamped to the image, in which
                    // `check_band` finds `unit` adjacent channels for each plane.
                    unsafe {
                        clear::<V>(to, (start - pixels.start) * unit);
                        if x.strides[3] != unit as isize {
                            for pixel in start..end {
                                copy::<V>(from(pixel), at(pixel), unit);
                            }
                        } else if start < end {
                            copy::<V>(from(start), at(start), (end - start) * unit);
                        }
                        clear::<V>(at(end), (pixels.end - end) * unit);
                    }
                    to = at(pixels.end);
                }
            }
        },
    );
}

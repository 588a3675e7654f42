//! The rows of a convolution, gathered from its input a cache block at a time.

use core::ops::Range;

use super::{Context, Held, Vector, load_up_to};
use crate::cpu::context::{segments, unravel};
use crate::params::{Patches, Run, Window};

/// Copies a slice of the depth of some rows to this part's scratch space. Returns its address and
/// stride. Runs are written in order and in whole vectors, so each may overrun into the next.
///
/// # Safety
/// The patches passed `Product::check`, and this is at most a `row_block` by a `depth_block`.
#[inline(always)]
pub(super) unsafe fn gather<V: Vector>(
    context: &Context<'_>,
    patches: &Patches,
    held: Held,
    group: usize,
    rows: &Range<usize>,
    slice: &Range<usize>,
) -> (*const f32, isize) {
    V::outline(
        #[inline(always)]
        move || {
            let Patches { x, window, outputs, scratch, .. } = patches;
            let length = patches.run_pixels * patches.run_channels;
            let runs = context.table.list(patches.runs);
            let channels = runs.len() * length / (window[0].size * window[1].size * window[2].size);
            let runs = &runs[slice.start / length..slice.end / length];
            let interior = [0, 1, 2].map(|axis| window[axis].interior(x.shape[axis + 1]));
            let mut to = context.floats(scratch, [context.part]);
            for (line, pixels) in segments(rows.clone(), outputs[2]) {
                let [image, d, h] = unravel(line, [x.shape[0], outputs[0], outputs[1]]);
                let line_inside = interior[0].contains(&d) && interior[1].contains(&h);
                let (d, h) = (window[0].corner(d), window[1].corner(h));
                let line = (held.input(context, x.address))
                    .wrapping_offset(x.position([image, 0, 0, 0, group * channels]))
                    .wrapping_offset(d * x.strides[1] + h * x.strides[2]);
                let corner = |pixel| line.wrapping_offset(window[2].corner(pixel) * x.strides[3]);
                let row = |pixel: usize| {
                    to.wrapping_offset((pixel - pixels.start) as isize * scratch.strides[1])
                };
                let inside = interior[2].start.max(pixels.start)..interior[2].end.min(pixels.end);
                let inside =
                    if line_inside && !inside.is_empty() { inside } else { pixels.end..pixels.end };
                // SAFETY: `check_patches` keeps each run in its window, and gives each row a vector
                // to spare. `Window::interior` picks the windows that need no clipping.
                unsafe {
                    let from = (corner(inside.start), window[2].stride as isize * x.strides[3]);
                    copy_runs::<V>(
                        from,
                        (row(inside.start), scratch.strides[1]),
                        inside.len(),
                        runs,
                        length,
                    );
                    for pixel in (pixels.start..inside.start).chain(inside.end..pixels.end) {
                        let origin = [d, h, window[2].corner(pixel)];
                        copy_clipped::<V>(patches, corner(pixel), origin, runs, row(pixel));
                    }
                }
                to = row(pixels.end);
            }
            (context.floats(scratch, [context.part]).cast_const(), scratch.strides[1])
        },
    )
}

/// # Safety
/// `from` has `count` elements, and `to` has room for them in whole vectors.
#[inline(always)]
pub(super) unsafe fn copy<V: Vector>(from: *const f32, to: *mut f32, count: usize) {
    let mut at = 0;
    while at < count {
        // SAFETY: `at` is less than `count`, no more is read, and `to` has room for whole vectors.
        unsafe { load_up_to::<V>(from.add(at), count - at).store(to.add(at)) };
        at = V::opaque((at + V::LANES) as isize) as usize;
    }
}

/// Copies `count` windows to rows. Each side is the first address and the stride to the next.
///
/// # Safety
/// Every run lies inside the input, and each row has room for them all and one more vector.
#[inline(always)]
unsafe fn copy_runs<V: Vector>(
    (corner, window_stride): (*const f32, isize),
    (row, row_stride): (*mut f32, isize),
    count: usize,
    runs: &[Run],
    length: usize,
) {
    for (index, run) in runs.iter().enumerate() {
        let (mut from, mut to) =
            (corner.wrapping_offset(run.offset), row.wrapping_add(index * length));
        for _ in 0..count {
            // SAFETY: by the contract the input has the run, and the row room for it in whole
            // vectors.
            unsafe {
                if length < V::LANES {
                    V::load_first(from, length).store(to)
                } else {
                    copy::<V>(from, to, length)
                }
            }
            (from, to) = (from.wrapping_offset(window_stride), to.wrapping_offset(row_stride));
        }
    }
}

/// [`copy_runs`] for a window that overhangs the input, whose corner is at `origin`.
///
/// # Safety
/// The runs are these patches', and `to` has room for them and one more vector.
#[inline(always)]
unsafe fn copy_clipped<V: Vector>(
    patches: &Patches,
    corner: *const f32,
    origin: [isize; 3],
    runs: &[Run],
    mut to: *mut f32,
) {
    let Patches { x, run_pixels, run_channels, .. } = *patches;
    let along = Window { size: run_pixels, stride: 1, dilation: 1, before: 0 };
    for run in runs {
        let [d, h, w] = [0, 1, 2].map(|axis| origin[axis] + run.displacement[axis] as isize);
        let pixels = match (d as usize) < x.shape[1] && (h as usize) < x.shape[2] {
            true => along.taps_from(w, x.shape[3]),
            false => 0..0,
        };
        let (start, end) = (pixels.start * run_channels, pixels.end * run_channels);
        // SAFETY: `taps_from` keeps the pixels inside the input, and `check_patches` puts them
        // `run_channels` apart. `to` has room for the run in whole vectors.
        unsafe {
            clear::<V>(to, start);
            let from = corner.wrapping_offset(run.offset).wrapping_add(start);
            copy::<V>(from, to.add(start), end - start);
            clear::<V>(to.add(end), run_pixels * run_channels - end);
            to = to.add(run_pixels * run_channels);
        }
    }
}

/// # Safety
/// `to` has room for `count` elements in whole vectors.
#[inline(always)]
pub(super) unsafe fn clear<V: Vector>(to: *mut f32, count: usize) {
    let mut at = 0;
    while at < count {
        // SAFETY: `at` is less than `count`, so by the contract `to` has room for a vector there.
        unsafe { V::splat(0.0).store(to.add(at)) };
        at = V::opaque((at + V::LANES) as isize) as usize;
    }
}

//! Copies the pixels that a block of rows reads, as the matrix unit takes them.

use core::ops::Range;

use super::{Block, Context, Lines, Vector, lanes};
use crate::DType;
use crate::cpu::context::{blocks, segments};
use crate::params::{MATRIX_SIDE as SIDE, Tiling, Window};

const SLICE: usize = Tiling::SLICE;

/// # Safety
/// The tiling passed its rule for `TERMS`. The rows are at most a `row_block` of that group and image.
#[inline(always)]
pub(super) unsafe fn block<U: Lines, const TERMS: usize>(
    context: &Context<'_>,
    tiling: &Tiling,
    [group, image]: [usize; 2],
    rows: Range<usize>,
    pad: u8,
) -> Block {
    let Tiling { x, staged, .. } = tiling;
    if staged.is_none() {
        let (first, stride) = (
            context.element(x, [group, 0, 0, rows.start]),
            x.strides[3] * x.dtype.get().size() as isize,
        );
        return Block { image, rows, first, strides: [stride, SLICE as isize, 0], is_finite: true };
    }
    let first = context.element(staged, [context.part]);
    let plane = staged.shape[3] * SLICE;
    let strides = [SLICE, staged.shape[2] * plane, plane].map(|bytes| bytes as isize);
    let pixels = rows.start..rows.end + tiling.halo;
    let is_finite = U::outline(
        #[inline(always)]
        move || {
            let mut copier = Copier::<U, TERMS>::new(tiling, [strides[1], strides[2]], pad);
            let phases = context.table.list(tiling.phases);
            for (index, phase) in phases.iter().enumerate() {
                let mut to = first.wrapping_add(staged.shape[3] / phases.len() * index * SLICE);
                for (line, columns) in segments(pixels.clone(), tiling.pitch) {
                    let down = (tiling.window[0].corner(line) + phase.down as isize) as usize;
                    let line =
                        (down < x.shape[2]).then(|| context.element(x, [group, image, down]));
                    // SAFETY: that line of the image exists, and the rule gives each phase room for
                    // a block and its halo.
                    unsafe { copier.line(line, phase.across, columns.clone(), to) };
                    to = to.wrapping_add(columns.len() * SLICE);
                }
            }
            TERMS == 1 || copier.witness.fold(U::V::add) == 0.0
        },
    );
    Block { image, rows, first, strides, is_finite }
}

struct Copier<'a, U: Lines, const TERMS: usize> {
    tiling: &'a Tiling,
    /// Bytes from one slice of the copy to the next, and from one term.
    strides: [isize; 2],
    pad: u8,
    /// Zeros, until a number that is not finite has been split.
    witness: U::V,
}

impl<'a, U: Lines, const TERMS: usize> Copier<'a, U, TERMS> {
    #[inline(always)]
    fn new(tiling: &'a Tiling, strides: [isize; 2], pad: u8) -> Self {
        Self { tiling, strides, pad, witness: U::V::splat(0.0) }
    }

    /// Copies some columns of one phase of a line, or of the padding.
    ///
    /// # Safety
    /// `line` is one of the image's, and each plane has room for the columns from `to`.
    #[inline(always)]
    unsafe fn line(
        &mut self,
        line: Option<*mut u8>,
        phase: usize,
        columns: Range<usize>,
        to: *mut u8,
    ) {
        let Tiling { x, window: [_, window], folds, .. } = self.tiling;
        let step = x.strides[3] * x.dtype.get().size() as isize;
        let at = |column: usize| to.wrapping_add((column - columns.start) * SLICE);
        // SAFETY: `inside` has only the columns whose pixel is in the line.
        unsafe {
            let Some(line) = line else { return self.pad(to, columns.len()) };
            if folds.get() {
                for batch in blocks(columns.clone(), FOLDED) {
                    self.fold(line, batch.clone(), at(batch.start));
                }
                return;
            }
            let below = |limit: usize| {
                let count = (limit + window.before).saturating_sub(phase).div_ceil(window.stride);
                count.clamp(columns.start, columns.end)
            };
            let inside = below(0)..below(x.shape[3]);
            self.pad(to, inside.start - columns.start);
            let from = line.wrapping_offset((window.corner(inside.start) + phase as isize) * step);
            self.pixels((from, window.stride as isize * step), at(inside.start), inside.len());
            self.pad(at(inside.end), columns.end - inside.end);
        }
    }

    /// # Safety
    /// Each plane has room for `count` pixels from `to`.
    #[inline(always)]
    unsafe fn pad(&self, mut to: *mut u8, count: usize) {
        let size = self.tiling.x.dtype.get().size().min(2);
        let line = U::V::splat(f32::from_bits(u32::from_le_bytes([self.pad; 4])));
        for _ in (0..self.tiling.channels() * size).step_by(SLICE).filter(|_| count > 0) {
            for term in 0..TERMS as isize {
                let mut at = 0;
                while at < count {
                    // SAFETY: by the contract this plane has that pixel.
                    unsafe { line.store(to.offset(term * self.strides[1]).add(at * SLICE).cast()) };
                    // This keeps the loop from becoming a call.
                    at = U::V::opaque(at as isize + 1) as usize;
                }
            }
            to = to.wrapping_offset(self.strides[0]);
        }
    }

    /// Gathers the taps along a line for each column, and copies them as one pixel.
    ///
    /// # Safety
    /// As for [`Self::line`], with at most [`FOLDED`] columns.
    #[inline(always)]
    unsafe fn fold(&mut self, line: *const u8, columns: Range<usize>, to: *mut u8) {
        const SHORT: usize = 32;
        const ROOM: usize = 4 * Tiling::MOST_FOLDED;
        #[repr(align(64))]
        struct Gathered(core::mem::MaybeUninit<[[u8; ROOM]; FOLDED]>);

        let Tiling { x, window: [_, window], .. } = self.tiling;
        let (size, window) = (x.dtype.get().size(), Window { dilation: 1, ..*window });
        // A run is the taps in one plane of a picture, or else in all its channels.
        let is_planar = x.strides[3] == 1 || x.shape[3] == 1;
        let (runs, tap) = if is_planar { (x.shape[4], size) } else { (1, x.shape[4] * size) };
        let mut gathered = Gathered(core::mem::MaybeUninit::uninit());
        let (room, length) = (gathered.0.as_mut_ptr().cast::<u8>(), window.size * tap);
        // Codes need no converting.
        let (first, stride) = if size == 1 { (to, SLICE) } else { (room, ROOM) };
        let fill = U::V::splat(f32::from_bits(u32::from_le_bytes([self.pad; 4])));
        let inside = window.interior(x.shape[3]);
        let start = inside.start.clamp(columns.start, columns.end);
        let inside = start..inside.end.clamp(start, columns.end);
        let source = |run: usize, column: usize| {
            let plane = run as isize * x.strides[4] * size as isize;
            line.wrapping_offset(plane + window.corner(column) * tap as isize)
        };
        let target = |run, column: usize| {
            first.wrapping_add((column - columns.start) * stride + run * length)
        };
        // SAFETY: `interior` and `taps` keep each run in the line, where the rule makes its bytes
        // adjacent. A folded pixel is at most `ROOM` bytes, or a slice of codes.
        unsafe {
            for column in (columns.start..inside.start).chain(inside.end..columns.end) {
                for at in (0..runs * length).step_by(SLICE) {
                    fill.store(target(0, column).add(at).cast());
                }
                let taps = window.taps(column, x.shape[3]);
                for run in 0..runs {
                    let (from, to) = (source(run, column), target(run, column));
                    let (from, to) =
                        (from.wrapping_add(taps.start * tap), to.add(taps.start * tap));
                    copy::<U>((from, 0), (to, 0), [1, taps.len() * tap]);
                }
            }
            // A short run is copied with what follows it in the line, which the next run replaces.
            let is_short = length <= SHORT && (runs - 1) * length + SHORT <= stride;
            let short = Window { size: SHORT.div_ceil(tap), ..window }.interior(x.shape[3]);
            let end =
                if is_short { short.end.clamp(inside.start, inside.end) } else { inside.start };
            for run in 0..runs {
                let (mut from, mut to) = (source(run, inside.start), target(run, inside.start));
                for _ in inside.start..end {
                    *to.cast::<[u8; SHORT]>() = *from.cast();
                    (from, to) = (from.wrapping_add(window.stride * tap), to.wrapping_add(stride));
                }
                copy::<U>((from, window.stride * tap), (to, stride), [inside.end - end, length]);
            }
            if size > 1 {
                self.pixels((room, ROOM as isize), to, columns.len());
            }
        }
    }

    /// # Safety
    /// `from` has `count` pixels at that stride, and each plane has room for them from `to`.
    #[inline(always)]
    unsafe fn pixels(&mut self, (from, stride): (*const u8, isize), to: *mut u8, count: usize) {
        const AHEAD: usize = 2048;
        let (dtype, [slices, terms]) = (self.tiling.x.dtype.get(), self.strides);
        let length = self.tiling.channels() * dtype.size();
        let ahead = stride * AHEAD.div_ceil(length) as isize;
        macro_rules! each_slice {
            ($bytes:expr, |$from:ident, $left:ident, $to:ident| $body:block) => {
                for pixel in 0..count {
                    let mut $from = from.wrapping_offset(pixel as isize * stride);
                    let (mut $to, mut $left) = (to.wrapping_add(pixel * SLICE), length);
                    while $left > 0 {
                        super::fetch::lines::<U::V>($from.wrapping_offset(ahead), $bytes / SLICE);
                        // SAFETY: by the contract the pixel has `left` more bytes, and each plane room.
                        unsafe { $body }
                        ($from, $to) = ($from.wrapping_add($bytes), $to.wrapping_offset(slices));
                        $left = $left.saturating_sub($bytes);
                    }
                }
            };
        }
        if dtype != DType::F32 && length.is_multiple_of(SLICE) {
            return each_slice!(SLICE, |from, left, to| {
                U::load_bytes(from, SLICE).store(to.cast());
            });
        } else if dtype != DType::F32 {
            return each_slice!(SLICE, |from, left, to| {
                U::load_bytes(from, left).store(to.cast());
            });
        }
        let zero = U::V::splat(f32::from_bits(U::V::opaque(0) as u32));
        each_slice!(4 * SIDE, |from, left, to| {
            let [mut low, mut high] = floats::<U::V>(from.cast(), left / 4);
            if TERMS == 1 {
                U::narrow([low, high]).store(to.cast());
            } else {
                // Adding quiets a NaN, which could otherwise become infinity as it is truncated.
                (low, high) = (low.add(zero), high.add(zero));
                for term in 0..TERMS as isize {
                    if term > 0 {
                        (low, high) = (low.sub(U::truncate(low)), high.sub(U::truncate(high)));
                    }
                    U::high_halves([low, high]).store(to.offset(term * terms).cast());
                }
                self.witness = low.add(high).mul_add(zero, self.witness);
            }
        });
    }
}

/// The columns that are folded at once.
const FOLDED: usize = 32;

/// Copies `count` runs of some bytes. Each side is the first address and a stride.
///
/// # Safety
/// Both sides have those runs.
#[inline(always)]
unsafe fn copy<U: Lines>(
    from: (*const u8, usize),
    to: (*mut u8, usize),
    [count, bytes]: [usize; 2],
) {
    for at in (0..bytes).step_by(SLICE) {
        for run in 0..count {
            // SAFETY: by the contract the run has the bytes from `at`, and no more are touched.
            unsafe {
                let line = U::load_bytes(from.0.add(run * from.1 + at), bytes - at);
                U::store_bytes(line, to.0.add(run * to.1 + at), bytes - at);
            }
        }
    }
}

/// Up to 32 numbers, and then zeros.
///
/// # Safety
/// `from` has `count` of them, or 32 if that is fewer.
#[inline(always)]
pub(in crate::cpu) unsafe fn floats<V: Vector>(from: *const f32, count: usize) -> [V; 2] {
    let ([low, high], second) = (lanes::<V>(count), from.wrapping_add(V::LANES));
    // SAFETY: the lanes add up to no more than `count`.
    unsafe {
        match count >= SIDE {
            true => [V::load(from), V::load(second)],
            false => [V::load_first(from, low), V::load_first(second, high)],
        }
    }
}

//! The product on rows that are first rounded to 8 bits, with a scale for each group of elements.
//!
//! A tile of rounded rows holds, for each group, its codes as `[step, row, 8]`, and then each
//! row's scale and the sum of its rounded elements.

use core::ops::Range;

use super::{Context, Dots, Job, Method, Panel, Vector, fetch, multiply};
use crate::params::{BlockProduct, Blocks};

const STEP: usize = Blocks::STEP;

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn product<D: Dots, const ROWS: usize, const VECTORS: usize>(
    context: &Context<'_>,
    product: &BlockProduct,
) {
    // SAFETY: the caller's promise.
    unsafe { multiply::<D, Rounded, ROWS, VECTORS>(context, product) }
}

struct Rounded;

impl Job<'_> {
    /// Where a tile of rounded rows starts.
    #[inline(always)]
    fn tile<const ROWS: usize>(&self, tile: usize) -> *mut u8 {
        let b = &self.product.b;
        let words = Blocks::rounded_words(b.block, b.scales.shape[1]);
        self.scratch.wrapping_add(tile * ROWS * words).cast()
    }
}

impl<D: Dots, const ROWS: usize, const VECTORS: usize> Method<D, ROWS, VECTORS> for Rounded {
    #[inline(always)]
    unsafe fn take_rows(job: &Job<'_>, rows: Range<usize>) {
        let BlockProduct { a, b, .. } = job.product;
        let lengths = [a.shape[1], b.block * b.scales.shape[1]];
        for at in 0..rows.len().next_multiple_of(ROWS) {
            // A short tile repeats its last row.
            let from = job.context.floats(a, [(rows.start + at).min(rows.end - 1)]);
            let to = job.tile::<ROWS>(at / ROWS).wrapping_add(at % ROWS * STEP);
            // SAFETY: the rule makes the row's elements adjacent, and gives the scratch space room
            // for `row_block` rounded rows, which are whole tiles.
            unsafe {
                match Blocks::group(b.block) {
                    8 => round::<8>(from, lengths, to, ROWS),
                    16 => round::<16>(from, lengths, to, ROWS),
                    _ => round::<32>(from, lengths, to, ROWS),
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn sums(
        job: &Job<'_>,
        panel: &Panel<VECTORS>,
        _: Range<usize>,
        tile: usize,
    ) -> [[D::Floats; VECTORS]; ROWS] {
        let rows = job.tile::<ROWS>(tile);
        // SAFETY: the caller's promise, and the rule allows only these two widths.
        unsafe {
            match job.product.b.bits {
                4 => sums::<D, 4, ROWS, VECTORS>(panel, rows),
                _ => sums::<D, 8, ROWS, VECTORS>(panel, rows),
            }
        }
    }
}

/// Rounds a row of `depth` elements, and zeros up to `padded`, into a tile of this many rows.
///
/// # Safety
/// `from` has those elements, and `to` is a row's first place in such a tile, aligned for `f32`.
#[inline(always)]
unsafe fn round<const GROUP: usize>(
    from: *const f32,
    [depth, padded]: [usize; 2],
    mut to: *mut u8,
    rows: usize,
) {
    /// A small number plus this is rounded, and its low bits are then the integer.
    const ROUNDER: f32 = 12_582_912.0;
    /// The least magnitude whose scale has a reciprocal.
    const LEAST: f32 = 128.0 * f32::MIN_POSITIVE;

    for start in (0..padded).step_by(GROUP) {
        let (mut group, left) = ([0f32; GROUP], depth.saturating_sub(start));
        // SAFETY: the caller's promise. No more than is left is read.
        unsafe {
            match left >= GROUP {
                true => group = *from.add(start).cast(),
                false => from.add(depth - left).copy_to_nonoverlapping(group.as_mut_ptr(), left),
            }
        }
        // As bits, a NaN is the greatest magnitude, and so it reaches the scale.
        let mut largest = LEAST.to_bits();
        for x in group {
            largest = largest.max(x.abs().to_bits());
        }
        let largest = f32::from_bits(largest);
        let (factor, mut codes, mut sum) = (127.0 / largest, [0u8; GROUP], 0i32);
        for (code, x) in codes.iter_mut().zip(group) {
            let whole = (x * factor + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits());
            (*code, sum) = (whole as u8, sum.wrapping_add(whole as i32));
        }
        let scale = largest * (1.0 / 127.0);
        // SAFETY: the caller's promise.
        unsafe {
            for step in codes.as_chunks::<STEP>().0 {
                *to.cast() = *step;
                to = to.add(rows * STEP);
            }
            *to.cast() = [scale, scale * sum as f32];
        }
        to = to.wrapping_add(rows * STEP);
    }
}

/// # Safety
/// The panel's codes have `BITS`, and `rows` is a tile that was rounded for its blocks.
#[inline(always)]
unsafe fn sums<D: Dots, const BITS: usize, const ROWS: usize, const VECTORS: usize>(
    panel: &Panel<VECTORS>,
    mut rows: *const u8,
) -> [[D::Floats; VECTORS]; ROWS] {
    let (word, mut codes) = (4 * D::Floats::LANES, panel.codes);
    let (group, bias) = (Blocks::group(panel.block), if BITS == 8 { D::BIAS } else { 0.0 });
    let (groups, mut sums) = (panel.block / group, [[D::Floats::splat(0.0); VECTORS]; ROWS]);
    for block in 0..panel.blocks {
        for _ in 0..groups {
            let mut dots = [[D::splat(0); VECTORS]; ROWS];
            // SAFETY: the rule gives each block its parameters, and codes for all its steps. The
            // tile has as many groups.
            unsafe {
                for _ in 0..D::Floats::opaque((group / STEP) as isize) {
                    fetch::<D::Floats>(codes, BITS / 4 * VECTORS * word);
                    for half in 0..2 {
                        let mut weights = [D::splat(0); VECTORS];
                        for (vector, weight) in weights.iter_mut().enumerate() {
                            *weight = match BITS {
                                4 => D::nibbles(D::load(codes.add(vector * word)))[half],
                                _ => D::load(codes.add((half * VECTORS + vector) * word)),
                            };
                        }
                        for (row, dots) in dots.iter_mut().enumerate() {
                            let x = D::splat(*rows.add(row * STEP + 4 * half).cast());
                            for (dot, weight) in dots.iter_mut().zip(weights) {
                                *dot = D::dot::<BITS>(*dot, weight, x);
                            }
                        }
                    }
                    (codes, rows) = (codes.add(BITS / 4 * VECTORS * word), rows.add(ROWS * STEP));
                }
                let [scales, shifts] = panel.parameters::<D>(block, bias);
                for row in 0..ROWS {
                    let [scale, total] = *rows.add(row * STEP).cast::<[f32; 2]>();
                    let (scale, total) = (D::Floats::splat(scale), D::Floats::splat(total));
                    for vector in 0..VECTORS {
                        let (dot, sum) =
                            (D::total::<BITS>(dots[row][vector]), &mut sums[row][vector]);
                        // Both terms join the sum before the next group, since they nearly cancel.
                        *sum = dot.mul_add(
                            scales[vector].mul(scale),
                            shifts[vector].mul_add(total, *sum),
                        );
                    }
                }
                rows = rows.add(ROWS * STEP);
            }
        }
    }
    sums
}

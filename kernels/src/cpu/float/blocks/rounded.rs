//! The product on rows that are first rounded to 8 bits, with a scale for each group of elements.
//!
//! A tile of rounded rows holds, for each group, its codes as `[step, row, 8]`, and then each
//! row's scale and the sum of its rounded elements. Against [plain](is_plain) blocks, that sum is
//! multiplied by what every code lacks of its value.

use core::ops::Range;

use super::{Codes, Context, Dots, Job, Method, Panel, STEP, Vector, multiply};
use crate::DType;
use crate::params::{BlockProduct, Blocks};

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

/// Whether a block has whole groups, and nothing of its own but a float scale. Most files' do.
#[inline(always)]
fn is_plain<D: Dots>(b: &Blocks) -> bool {
    let has_more = !b.zeros.is_none() || !b.offsets.is_none() || b.scales.dtype.get() == DType::I8;
    D::IS_FAST && !has_more && b.block.is_multiple_of(Blocks::GROUP)
}

#[inline(always)]
fn bias<D: Dots>(bits: usize) -> f32 {
    if bits == 8 { D::BIAS } else { 0.0 }
}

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
        let lack = if is_plain::<D>(b) { -b.zero.get() - bias::<D>(b.bits) } else { 1.0 };
        for at in 0..rows.len().next_multiple_of(ROWS) {
            // A short tile repeats its last row.
            let from = job.context.floats(a, [(rows.start + at).min(rows.end - 1)]);
            let to = job.tile::<ROWS>(at / ROWS).wrapping_add(at % ROWS * STEP);
            // SAFETY: the rule makes the row's elements adjacent, and gives the scratch space room
            // for `row_block` rounded rows, which are whole tiles.
            unsafe {
                match Blocks::group(b.block) {
                    8 => round::<8>(from, lengths, lack, to, ROWS),
                    16 => round::<16>(from, lengths, lack, to, ROWS),
                    _ => round::<32>(from, lengths, lack, to, ROWS),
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
        let (rows, b) = (job.tile::<ROWS>(tile), &job.product.b);
        // SAFETY: the caller's promise, and the rule allows only these widths on these vectors.
        unsafe {
            match (b.bits, is_plain::<D>(b)) {
                (4, true) => plain_sums::<D, 4, ROWS, VECTORS>(panel, rows),
                (4, false) => sums::<D, 4, ROWS, VECTORS>(panel, rows),
                (5, true) => plain_sums::<D, 5, ROWS, VECTORS>(panel, rows),
                (5, false) if D::IS_FAST => sums::<D, 5, ROWS, VECTORS>(panel, rows),
                (6, _) if D::IS_FAST => sums::<D, 6, ROWS, VECTORS>(panel, rows),
                (_, true) => plain_sums::<D, 8, ROWS, VECTORS>(panel, rows),
                (_, false) => sums::<D, 8, ROWS, VECTORS>(panel, rows),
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
    factor_of_sums: f32,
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
            let whole = (x * factor + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
            // Vectors narrow fastest with saturation.
            (*code, sum) = (whole.clamp(-128, 127) as u8, sum.wrapping_add(whole));
        }
        let scale = largest * (1.0 / 127.0);
        // SAFETY: the caller's promise.
        unsafe {
            for step in codes.as_chunks::<STEP>().0 {
                *to.cast() = *step;
                to = to.add(rows * STEP);
            }
            *to.cast() = [scale, scale * (factor_of_sums * sum as f32)];
        }
        to = to.wrapping_add(rows * STEP);
    }
}

/// Adds one step to a tile's integer sums, and moves both places past it.
///
/// # Safety
/// `codes` is in a panel of `BITS`, and `rows` in a tile. Both have a step left.
#[inline(always)]
unsafe fn step<D: Dots, const BITS: usize, const ROWS: usize, const VECTORS: usize>(
    dots: &mut [[D::Words; VECTORS]; ROWS],
    codes: &mut Codes<D, BITS, VECTORS>,
    rows: &mut *const u8,
) {
    // SAFETY: the caller's promise.
    unsafe {
        for half in 0..2 {
            let weights = codes.half(half);
            for (row, dots) in dots.iter_mut().enumerate() {
                let x = D::splat(*rows.add(row * STEP + 4 * half).cast());
                for (dot, weight) in dots.iter_mut().zip(weights) {
                    *dot = D::in_order(D::dot::<BITS>(*dot, weight, x));
                }
            }
        }
        *rows = rows.add(ROWS * STEP);
    }
    codes.end_step();
}

/// The scale and the sum of a row's group.
///
/// # Safety
/// `rows` is just past that group's codes.
#[inline(always)]
unsafe fn scale_and_sum<V: Vector>(rows: *const u8, row: usize) -> [V; 2] {
    // SAFETY: the caller's promise.
    let [scale, sum] = unsafe { *rows.add(row * STEP).cast::<[f32; 2]>() };
    [V::splat(scale), V::splat(sum)]
}

/// # Safety
/// The panel's codes have `BITS`, and `rows` is a tile that was rounded for its blocks.
#[inline(always)]
unsafe fn sums<D: Dots, const BITS: usize, const ROWS: usize, const VECTORS: usize>(
    panel: &Panel<VECTORS>,
    mut rows: *const u8,
) -> [[D::Floats; VECTORS]; ROWS] {
    let (group, mut codes) = (Blocks::group(panel.block), Codes::<D, BITS, _>::new(panel.codes));
    let (groups, mut sums) = (panel.block / group, [[D::Floats::splat(0.0); VECTORS]; ROWS]);
    let (mut block, mut done) = (0, 0);
    while block < panel.blocks {
        // SAFETY: the rule gives each block its parameters, and codes for all its steps. The tile
        // has as many groups.
        unsafe {
            let mut dots = [[D::splat(0); VECTORS]; ROWS];
            codes.begin_block();
            for _ in 0..D::Floats::opaque((group / STEP) as isize) {
                step::<D, BITS, ROWS, VECTORS>(&mut dots, &mut codes, &mut rows);
            }
            let [scales, shifts] = panel.parameters::<D>(block, bias::<D>(BITS));
            for row in 0..ROWS {
                let [scale, total] = scale_and_sum::<D::Floats>(rows, row);
                for vector in 0..VECTORS {
                    let (dot, sum) = (D::total::<BITS>(dots[row][vector]), &mut sums[row][vector]);
                    // Both terms join the sum before the next group, since they nearly cancel.
                    *sum =
                        dot.mul_add(scales[vector].mul(scale), shifts[vector].mul_add(total, *sum));
                }
            }
            rows = rows.add(ROWS * STEP);
        }
        (block, done) = if done + 1 == groups { (block + 1, 0) } else { (block, done + 1) };
    }
    sums
}

/// [`sums`] for plain blocks, with one operation less for each sum and no loop within a group.
///
/// # Safety
/// As there.
#[inline(always)]
unsafe fn plain_sums<D: Dots, const BITS: usize, const ROWS: usize, const VECTORS: usize>(
    panel: &Panel<VECTORS>,
    mut rows: *const u8,
) -> [[D::Floats; VECTORS]; ROWS] {
    let (mut codes, mut sums) =
        (Codes::<D, BITS, _>::new(panel.codes), [[D::Floats::splat(0.0); VECTORS]; ROWS]);
    let (groups, mut block, mut done) = (panel.block / Blocks::GROUP, 0, 0);
    while block < panel.blocks {
        // SAFETY: as in `sums`.
        unsafe {
            let mut dots = [[D::splat(0); VECTORS]; ROWS];
            codes.begin_block();
            const { assert!(Blocks::GROUP == 4 * STEP) };
            step::<D, BITS, ROWS, VECTORS>(&mut dots, &mut codes, &mut rows);
            step::<D, BITS, ROWS, VECTORS>(&mut dots, &mut codes, &mut rows);
            step::<D, BITS, ROWS, VECTORS>(&mut dots, &mut codes, &mut rows);
            step::<D, BITS, ROWS, VECTORS>(&mut dots, &mut codes, &mut rows);
            let scales = panel.floats::<D>(panel.scales, block);
            for row in 0..ROWS {
                let [scale, lack] = scale_and_sum::<D::Floats>(rows, row);
                for vector in 0..VECTORS {
                    let dot = D::total::<BITS>(dots[row][vector]).mul_add(scale, lack);
                    sums[row][vector] = dot.mul_add(scales[vector], sums[row][vector]);
                }
            }
            rows = rows.add(ROWS * STEP);
        }
        (block, done) = if done + 1 == groups { (block + 1, 0) } else { (block, done + 1) };
    }
    sums
}

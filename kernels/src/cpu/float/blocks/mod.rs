//! Products of `f32` rows and [`Blocks`], which are unpacked only on their way into registers.
//!
//! A lane is a column, so no sum crosses lanes, and each result is the same however the work is
//! divided.

mod codes;
pub mod dots;
pub mod exact;
#[cfg(x86)]
pub mod matrix;
pub mod rounded;
mod unpack;

use core::ops::Range;

use self::codes::Codes;
use self::dots::Dots;
use super::finish::Writer;
use super::{Context, FlushDenormals, Held, Vector};
use crate::DType;
use crate::cpu::context::blocks;
use crate::params::{BlockProduct, Blocks};

const STEP: usize = Blocks::STEP;
/// How far ahead of their use the codes are fetched, in bytes. They go to the second-level cache
/// first, which can wait for more lines at once.
const AHEAD: usize = 4096;

/// One panel of the weights, `VECTORS` wide.
#[derive(Clone, Copy)]
struct Panel<const VECTORS: usize> {
    codes: *const u8,
    /// Of these, the optional ones may be null.
    scales: *const u8,
    offsets: *const u8,
    factors: *const u8,
    zeros: *const u8,
    dtype: DType,
    zero: f32,
    block: usize,
    blocks: usize,
}

impl<const VECTORS: usize> Panel<VECTORS> {
    #[inline(always)]
    fn new(context: &Context<'_>, b: &Blocks, index: usize) -> Self {
        let optional = |view: &crate::params::View<3>| match view.is_none() {
            true => core::ptr::null(),
            false => context.element(view, [index]).cast_const(),
        };
        Self {
            codes: context.element(&b.codes, [index]),
            scales: context.element(&b.scales, [index]),
            offsets: optional(&b.offsets),
            factors: optional(&b.factors),
            zeros: optional(&b.zeros),
            dtype: b.scales.dtype.get(),
            zero: b.zero.get(),
            block: b.block,
            blocks: b.scales.shape[1],
        }
    }

    /// A block's scales, and what each column adds to `(code + bias) * scale` to make a weight.
    ///
    /// # Safety
    /// The panel has that block, and is `VECTORS` of `D` wide.
    #[inline(always)]
    unsafe fn parameters<D: Dots>(&self, block: usize, bias: f32) -> [[D::Floats; VECTORS]; 2] {
        let (lanes, splat) = (D::Floats::LANES, D::Floats::splat);
        let (first, mut zeros) = (block * VECTORS * lanes, [splat(-self.zero - bias); VECTORS]);
        // SAFETY: the rule gives each of these views an element for every block and column.
        unsafe {
            let scales = self.numbers::<D>(self.scales, block, 0);
            if !self.zeros.is_null() {
                for (at, zero) in zeros.iter_mut().enumerate() {
                    *zero = splat(-bias).sub(D::load_signed(self.zeros.add(first + at * lanes)));
                }
            }
            let mut shifts = zeros;
            for (shift, scale) in shifts.iter_mut().zip(scales) {
                *shift = shift.mul(scale);
            }
            if !self.offsets.is_null() {
                let offsets = self.numbers::<D>(self.offsets, block, 1);
                for (shift, offset) in shifts.iter_mut().zip(offsets) {
                    *shift = shift.add(offset);
                }
            }
            [scales, shifts]
        }
    }

    /// The scales of a block, or its offsets, whose factors come second.
    ///
    /// # Safety
    /// As for [`Self::parameters`], and `all` is one of those two views.
    #[inline(always)]
    unsafe fn numbers<D: Dots>(
        &self,
        all: *const u8,
        block: usize,
        factor: usize,
    ) -> [D::Floats; VECTORS] {
        if self.dtype != DType::I8 {
            // SAFETY: the caller's promise.
            return unsafe { self.floats::<D>(all, block) };
        }
        let (lanes, mut numbers) = (D::Floats::LANES, [D::Floats::splat(0.0); VECTORS]);
        let row = 2 * (block * self.block / Blocks::RUN) + factor;
        for (vector, number) in numbers.iter_mut().enumerate() {
            // SAFETY: the caller's promise. The rule gives `i8` scales their factors.
            *number = unsafe {
                let factors = self.factors.add(2 * (row * VECTORS + vector) * lanes);
                let small = D::load_signed(all.add((block * VECTORS + vector) * lanes));
                small.mul(D::Floats::load_f16(factors.cast()))
            };
        }
        numbers
    }

    /// [`Self::numbers`] that have no factors.
    ///
    /// # Safety
    /// As there, and they are floats.
    #[inline(always)]
    unsafe fn floats<D: Dots>(&self, all: *const u8, block: usize) -> [D::Floats; VECTORS] {
        let (lanes, mut numbers) = (D::Floats::LANES, [D::Floats::splat(0.0); VECTORS]);
        macro_rules! each {
            ($load:ident, $size:literal) => {{
                let first = all.wrapping_add($size * block * VECTORS * lanes);
                D::Floats::prefetch(first.wrapping_add(AHEAD / 4).cast());
                for (vector, number) in numbers.iter_mut().enumerate() {
                    // SAFETY: the caller's promise.
                    *number = unsafe { D::Floats::$load(first.add($size * vector * lanes).cast()) };
                }
            }};
        }
        match self.dtype {
            DType::F32 => each!(load, 4),
            _ => each!(load_f16, 2),
        }
        numbers
    }
}

/// How a tile of `ROWS` by `VECTORS` gets its sums.
trait Method<D: Dots, const ROWS: usize, const VECTORS: usize> {
    /// Readies a block of rows.
    ///
    /// # Safety
    /// The product has them, and they are no more than its `row_block`.
    #[inline(always)]
    unsafe fn take_rows(_: &Job<'_>, _: Range<usize>) {}

    /// Readies a panel.
    ///
    /// # Safety
    /// It is one of the product's.
    #[inline(always)]
    unsafe fn take_panel(_: &Job<'_>, _: &Panel<VECTORS>) {}

    /// The sums of `rows`, which are tile number `tile` of their block.
    ///
    /// # Safety
    /// They and the panel were the last to be readied.
    unsafe fn sums(
        job: &Job<'_>,
        panel: &Panel<VECTORS>,
        rows: Range<usize>,
        tile: usize,
    ) -> [[D::Floats; VECTORS]; ROWS];
}

/// One part's view of a product.
struct Job<'a> {
    context: &'a Context<'a>,
    product: &'a BlockProduct,
    /// Its own row of the scratch space.
    scratch: *mut f32,
}

/// # Safety
/// See [`Context`]. The rule is the one for `M`.
#[inline(always)]
unsafe fn multiply<
    D: Dots,
    M: Method<D, ROWS, VECTORS>,
    const ROWS: usize,
    const VECTORS: usize,
>(
    context: &Context<'_>,
    product: &BlockProduct,
) {
    /// The panels whose results are still in cache when the activation comes to them.
    const STRIP: usize = 16;

    let _flush = FlushDenormals::new();
    let BlockProduct { b, finish, row_block, column_parts, scratch, .. } = product;
    let ([height, columns], lanes) = (finish.output.shape, D::Floats::LANES);
    let width = VECTORS * lanes;
    let [tiles, panels] =
        context.grid_share([height.div_ceil(ROWS), b.scales.shape[0]], *column_parts);
    let job = Job { context, product, scratch: context.floats(scratch, [context.part]) };
    let writer = Writer::<D::Floats>::new(context, finish, Held::NEITHER);
    for rows in blocks(tiles.start * ROWS..height.min(tiles.end * ROWS), *row_block) {
        // SAFETY: these rows and panels are this part's share of the output, whose shape the rule
        // matches with those of the factors.
        unsafe {
            M::take_rows(&job, rows.clone());
            for strip in blocks(panels.clone(), STRIP) {
                for index in strip.clone() {
                    let panel = Panel::new(context, b, index);
                    M::take_panel(&job, &panel);
                    for (tile, rows) in blocks(rows.clone(), ROWS).enumerate() {
                        let sums = M::sums(&job, &panel, rows.clone(), tile);
                        for (row, sums) in rows.zip(&sums) {
                            let starts = (index * width..columns).step_by(lanes);
                            for (sum, column) in sums.iter().zip(starts) {
                                let sum = sum.add(writer.bias(column));
                                writer.write(sum, [row, column], columns - column);
                            }
                        }
                    }
                }
                writer.complete(rows.clone(), strip.start * width..columns.min(strip.end * width));
            }
        }
    }
}

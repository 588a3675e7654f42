//! Matrix products and convolutions on packed panels.
//!
//! A block of rows stays in the second-level cache while the panels stream past it, each fetched
//! during the one before and then kept in the first-level cache for every tile of the block.

use core::ops::Range;

use super::matrix::Unit;
use super::tile::{self, Left, Panel};
use super::{Context, FlushDenormals, Held, Vector, band, finish, halves, patches};
use crate::DType;
use crate::cpu::context::{blocks, segments};
use crate::params::Product;

/// The most unfinished sums that wait for the next slice of the depth, so that they stay in cache.
const CACHED_SUMS: usize = 1 << 18;

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn product<V: Vector>(context: &Context<'_>, product: &Product) {
    // SAFETY: `Product::check` passes a paired product only for a set with a matrix unit.
    unsafe { share::<V>(context, product, None) }
}

/// # Safety
/// See [`Context`].
#[cfg(x86)]
#[inline(always)]
pub unsafe fn matrix_product<V: Vector, T: super::matrix::Tiles<V>>(
    context: &Context<'_>,
    product: &Product,
) {
    // SAFETY: the product passed `Product::check`, and the unit is there in case it is paired.
    unsafe { share::<V>(context, product, Some(Unit::of::<V, T>())) }
}

/// # Safety
/// See [`Context`]. There is a unit if the product is paired.
#[inline(always)]
unsafe fn share<V: Vector>(context: &Context<'_>, product: &Product, unit: Option<Unit>) {
    let _flush = FlushDenormals::new();
    let size = [product.finish.output.shape[0], product.b.shape[1] * product.b.shape[2]];
    let band = context.table.list(product.band).first();
    let copies = unit.is_some()
        || !product.patches.is_empty()
        || band.is_some_and(|it| !it.scratch.is_none());
    let grid = (size, product.column_parts);
    for [rows, panels, share] in context.grid_pieces(grid, product.row_block, !copies) {
        // SAFETY: `Product::check` makes the parts a grid, and this part has claimed the piece.
        unsafe { compute::<V>(context, product, (Held::NEITHER, unit), rows, (panels, share.end)) }
    }
}

/// Computes some rows of some panels, which are numbered through all the batches and groups. Those
/// up to `end` will follow.
///
/// # Safety
/// The product passed `Product::check`, and has a unit if it is paired. `held` has what the rule
/// was told that a chain holds, and this part writes those elements.
#[inline(never)]
pub(super) unsafe fn compute<V: Vector>(
    context: &Context<'_>,
    product: &Product,
    (held, unit): (Held, Option<Unit>),
    rows: Range<usize>,
    (panels, end): (Range<usize>, usize),
) {
    let goes_on = panels.end < end;
    let ([_, _, height, depth], [_, _, count, _, width]) = (product.a.shape, product.b.shape);
    let column = |panel: usize| panel / count * product.columns + panel % count * width;
    let columns = column(panels.start)..column(panels.end);
    let unit = unit.filter(|_| product.paired.get());
    let output = held.output(context, product.finish.output.address);
    // Rows that are copied for each slice would be copied again for each stretch.
    let stretch = match depth > product.depth_block && unit.is_none() && product.patches.is_empty()
    {
        true => (CACHED_SUMS / product.row_block / width).max(1),
        false => count,
    };
    for (batch, rows) in segments(rows, height) {
        for rows in blocks(rows, product.row_block) {
            let block =
                Block { context, product, unit, output, batch, rows: rows.clone(), goes_on };
            // SAFETY: `Product::check` sizes the scratch space for `row_block` by `depth_block`,
            // makes a slice whole runs, and matches the output's shape to `a` and `b`.
            unsafe {
                let band = context.table.list(product.band).first();
                let band =
                    band.map(|band| (band, band::load::<V>(context, band, held, batch, &rows)));
                for (group, panels) in segments(panels.clone(), count) {
                    for panels in blocks(panels, stretch) {
                        for slice in blocks(0..depth, product.depth_block) {
                            let left = match band {
                                Some((band, whole)) => band::narrow(band, whole, group, &slice),
                                None => block.matrix::<V>(held, group, &slice),
                            };
                            block.multiply::<V>(left, group, slice, panels.clone());
                        }
                    }
                }
                let rows = batch * height + rows.start..batch * height + rows.end;
                finish::complete::<V>(context, &product.finish, output, rows, columns.clone());
            }
        }
    }
}

/// Some rows of one batch.
struct Block<'a> {
    context: &'a Context<'a>,
    product: &'a Product,
    unit: Option<Unit>,
    output: *mut f32,
    batch: usize,
    rows: Range<usize>,
    /// Whether the panels after these come next.
    goes_on: bool,
}

impl Block<'_> {
    /// A slice of the depth of these rows, gathered first if they are patches.
    ///
    /// # Safety
    /// The rows are at most a `row_block`, and the slice is one `depth_block` of the depth.
    #[inline(always)]
    unsafe fn matrix<V: Vector>(&self, held: Held, group: usize, slice: &Range<usize>) -> Left<'_> {
        let (context, Product { a, patches, .. }) = (self.context, self.product);
        let (first, stride) = match context.table.list(*patches) {
            // SAFETY: by the contract the rows and the slice are at most a block each.
            [patches] => unsafe {
                patches::gather::<V>(context, patches, held, group, &self.rows, slice)
            },
            _ => {
                let position = a.position([self.batch, group, self.rows.start, slice.start]);
                (held.input(context, a.address).wrapping_offset(position), a.strides[2])
            }
        };
        Left::matrix(first, stride, slice.len())
    }

    /// # Safety
    /// `left` has this slice of the block. This part writes these panels of it, and has done the
    /// depth before this slice.
    #[inline(always)]
    unsafe fn multiply<V: Vector>(
        &self,
        mut left: Left<'_>,
        group: usize,
        slice: Range<usize>,
        panels: Range<usize>,
    ) {
        let (context, Product { a, b, columns, finish, converted, .. }) =
            (self.context, self.product);
        let (first, last, width) = (slice.start == 0, slice.end == a.shape[3], b.shape[4]);
        let (low, high) = (finish.low.get(), finish.high.get());
        let clamps = low != f32::NEG_INFINITY || high != f32::INFINITY;
        let used = |panel: usize| width.min(columns - panel * width);
        let stored = |panel: usize| tile::row_length::<V>(used(panel), width);
        let size = b.dtype.get().size();
        let weights = |panel: usize, depth: usize| -> *const f32 {
            let elements = depth * stored(panel);
            context
                .element(b, [self.batch, group, panel])
                .wrapping_add(elements * size)
                .cast_const()
                .cast()
        };
        let scratch = context.element(converted, [context.part]);
        if let Some(unit) = self.unit {
            // SAFETY: `check_conversion` gives `converted` a block of rows of the depth and a tile
            // more.
            unsafe { (unit.narrow)(left, self.rows.len(), (scratch.cast(), converted.strides[1])) };
            left = Left::matrix(scratch.cast(), converted.strides[1] / 2, b.shape[3] / 2);
        }
        for index in panels.clone() {
            let corner =
                [self.batch * a.shape[2] + self.rows.start, group * columns + index * width];
            let c = (
                self.output.wrapping_offset(finish.output.position(corner)),
                finish.output.strides[0],
            );
            let mut panel =
                Panel::plain(left, weights(index, slice.start), c, [self.rows.len(), used(index)]);
            panel.b_stride = stored(index);
            if first && !finish.bias.is_none() {
                panel.bias = context.floats(&finish.bias, [corner[1]]);
            }
            if !first {
                panel.addend = (c.0, c.1);
            } else if !finish.residual.is_none() {
                panel.addend =
                    (context.floats(&finish.residual, corner), finish.residual.strides[0]);
            }
            panel.bounds = (last && clamps).then_some((low, high));
            panel.next = match index + 1 < panels.end {
                true => weights(index + 1, slice.start),
                false if last && self.goes_on && index + 1 < b.shape[2] => weights(index + 1, 0),
                false if last && b.shape[1] > 1 => {
                    context.element(b, [self.batch, group + 1]).cast()
                }
                // The next layer's weights are stored next.
                false if last && self.rows.end == a.shape[2] && panels.len() == b.shape[2] => {
                    context.element(b, [self.batch, group, index + 1]).cast()
                }
                false => weights(panels.start, if last { 0 } else { slice.end }),
            };
            // SAFETY: `Product::check` gives `b` whole panels of a tile's width, `converted` room
            // for a slice of one, and the bias a spare vector. `c` and the addend are this block's.
            unsafe {
                if let Some(unit) = self.unit {
                    (unit.multiply)(&mut panel);
                    continue;
                }
                if b.dtype.get() != DType::F32 {
                    let count = slice.len() * stored(index);
                    halves::widen::<V>(b.dtype.get(), panel.b.cast(), scratch.cast(), count);
                    panel.b = scratch.cast();
                }
                tile::multiply::<V>(&mut panel);
            }
        }
    }
}

//! Matrix products and convolutions on packed panels.
//!
//! A block of rows stays in the second-level cache while the panels stream past it, each fetched
//! during the one before and then kept in the first-level cache for every tile of the block.

use core::ops::Range;
use core::ptr::null;

use super::tile::{self, Panel, Rows};
use super::{Context, FlushDenormals, Vector, finish, patches};
use crate::cpu::context::{blocks, segments};
use crate::params::Product;

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn product<V: Vector, const ROWS: usize, const VECTORS: usize>(context: &Context<'_>) {
    let _flush = FlushDenormals::new();
    let product: &Product = context.table.parameters();
    let Product { output, b, .. } = product;
    let ([batches, height, _], width) = (output.shape, VECTORS * V::LANES);
    let [share, panels] = context.grid_share([batches * height, b.shape[1]], product.column_parts);
    let columns = panels.start * width..output.shape[2].min(panels.end * width);
    for (batch, rows) in segments(share, height) {
        // The groups of a convolution lie side by side, and other batches one after another.
        let (start, stride) = (batch * output.strides[0] as usize, output.strides[1] as usize);
        let (above, left) = if start < stride { (0, start) } else { (start / stride, 0) };
        for rows in blocks(rows, product.row_block) {
            // SAFETY: these rows and panels are this part's share.
            unsafe {
                block::<V, ROWS, VECTORS>(context, product, batch, rows.clone(), panels.clone());
                let rows = above + rows.start..above + rows.end;
                let columns = left + columns.start..left + columns.end;
                finish::run_program::<V>(context, &product.finish, rows, columns, stride);
            }
        }
    }
}

/// # Safety
/// This part writes these rows of these panels.
#[inline(always)]
unsafe fn block<V: Vector, const ROWS: usize, const VECTORS: usize>(
    context: &Context<'_>,
    product: &Product,
    batch: usize,
    rows: Range<usize>,
    panels: Range<usize>,
) {
    let Product { a, b, output, patches, finish, .. } = product;
    let (tiles, depth) = (Rows::new::<V, ROWS, VECTORS>(rows.len()), b.shape[2]);
    let (low, high) = (finish.low.get(), finish.high.get());
    let clamps = low != f32::NEG_INFINITY || high != f32::INFINITY;
    let origin = batch * output.strides[0] as usize + rows.start * output.strides[1] as usize;
    for slice in blocks(0..depth, product.depth_block) {
        let (first, last) = (slice.start == 0, slice.end == depth);
        let a = match a.is_none() {
            // SAFETY: the block fits the scratch space.
            true => unsafe { patches::gather::<V>(context, patches, batch, &rows, &slice) },
            false => {
                (context.floats(a, [batch, rows.start, slice.start]).cast_const(), a.strides[1])
            }
        };
        for index in panels.clone() {
            let column = index * VECTORS * V::LANES;
            let c = context.floats(output, []).wrapping_add(origin + column);
            let weights = context.floats(b, [batch, index, slice.start]);
            let mut panel = Panel::plain(a, weights, slice.len(), (c, output.strides[1] as usize));
            panel.columns = output.shape[2] - column;
            if first && !finish.bias.is_none() {
                panel.bias = context.floats(&finish.bias, [batch, column]);
            }
            panel.addend = match first {
                true if finish.residual.is_none() => null(),
                true => context.floats(&finish.residual, [origin + column]),
                false => c,
            };
            panel.bounds = (last && clamps).then_some((low, high));
            panel.next = match index + 1 < panels.end {
                true => context.floats(b, [batch, index + 1, slice.start]),
                false => context.floats(b, [batch, panels.start, if last { 0 } else { slice.end }]),
            };
            // SAFETY: the caller's promise.
            unsafe { tile::multiply::<V, ROWS, VECTORS>(panel, tiles) }
        }
    }
}

//! Matrix products and convolutions on packed panels of codes.
//!
//! A block of rows stays in cache while the panels stream past it, each fetched during the one
//! before. Codes are small enough that the depth is never cut, so each sum is written once.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr::null;

use super::writer::{self, Writer};
use super::{Context, Lanes, packing, patches};
use crate::cpu::context::{blocks, segments};
use crate::params::CodeProduct;

/// A way to multiply some rows by one panel.
pub trait Method<V: Lanes> {
    /// The width of a panel.
    const COLUMNS: usize;

    /// # Safety
    /// The product passed this method's rule. The block has `count` rows of `product.depth` and one
    /// of the product's panels, and this part writes its results.
    unsafe fn multiply(context: &Context<'_>, product: &CodeProduct, block: &Block<'_, V>);
}

/// Some rows and one panel.
#[cfg_attr(not(x86), expect(dead_code, reason = "only AMX reads every field"))]
pub struct Block<'a, V> {
    pub rows: *const u8,
    /// Bytes from one row to the next.
    pub stride: isize,
    pub count: usize,
    /// Null, or what the right side's zero adds to each row.
    pub row_terms: *const i32,
    pub batch: usize,
    /// Which panel this is.
    pub index: usize,
    pub panel: *const u8,
    /// The panel that comes next.
    pub next: *const u8,
    pub(in crate::cpu::quantised) writer: &'a Writer<V>,
}

impl<V: Lanes> Block<'_, V> {
    /// # Safety
    /// The block has `count` rows from row `first`.
    #[inline(always)]
    pub unsafe fn add_row_terms<const ROWS: usize, const VECTORS: usize>(
        &self,
        sums: &mut [[V; VECTORS]; ROWS],
        first: usize,
        count: usize,
    ) {
        if self.row_terms.is_null() {
            return;
        }
        for (row, sums) in sums.iter_mut().enumerate() {
            // SAFETY: by the contract the block has this row, and `patches::rows` wrote a term for
            // each.
            let term = V::splat(unsafe { *self.row_terms.add(first + row.min(count - 1)) });
            for sum in sums {
                *sum = sum.add(term);
            }
        }
    }
}

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn product<V: Lanes, M: Method<V>>(context: &Context<'_>, product: &CodeProduct) {
    let [batches, height, width] = product.rescaling.output.shape;
    let size = [batches * height, width.div_ceil(M::COLUMNS)];
    let row_block = product.row_block.min(CodeProduct::MOST_ROWS);
    let copies = !product.gathered.is_none() || !product.widened.is_none() || product.zeros[1] != 0;
    for [share, panels, _] in context.grid_pieces((size, product.column_parts), row_block, !copies)
    {
        let columns = panels.start * M::COLUMNS..width.min(panels.end * M::COLUMNS);
        let cut = |(batch, rows)| blocks(rows, row_block).map(move |rows| (batch, rows));
        for (batch, rows) in segments(share, height).flat_map(cut) {
            let (corner, size) = ([batch, rows.start, columns.start], [rows.len(), columns.len()]);
            // SAFETY: `CodeProduct::check_for` makes the parts a grid over panels of `M::COLUMNS`,
            // and this part has claimed the piece. `block` writes them first.
            unsafe {
                block::<V, M>(context, product, batch, rows, panels.clone());
                writer::look_up::<V>(context, &product.rescaling, corner, size);
            }
        }
    }
}

/// # Safety
/// This part writes these rows of these panels. They are at most a `row_block`, and `MOST_ROWS`.
#[inline(always)]
unsafe fn block<V: Lanes, M: Method<V>>(
    context: &Context<'_>,
    product: &CodeProduct,
    batch: usize,
    rows: Range<usize>,
    panels: Range<usize>,
) {
    let mut terms = [MaybeUninit::<i32>::uninit(); CodeProduct::MOST_ROWS];
    // SAFETY: by the contract the product has these rows, which are at most a block.
    let (start, stride) = unsafe { patches::rows::<V>(context, product, batch, &rows, &mut terms) };
    let row_terms = if product.zeros[1] == 0 { null() } else { terms.as_ptr().cast() };
    for index in panels.clone() {
        let column = index * M::COLUMNS;
        let (panel, next) = if product.right.is_none() {
            let next = if index + 1 < panels.end { index + 1 } else { panels.start };
            let panel = |index| context.element(&product.panels, [batch, index]).cast_const();
            (panel(index), panel(next))
        } else {
            // SAFETY: `CodeProduct::check` gives `right` every batch and column of the output.
            let panel =
                unsafe { packing::pack::<V>(context, product, [batch, column], M::COLUMNS) };
            (panel, panel)
        };
        let writer = &Writer::new(context, &product.rescaling, [batch, rows.start, column]);
        let count = rows.len();
        let block =
            Block { rows: start, stride, count, row_terms, batch, index, panel, next, writer };
        V::outline(
            #[inline(always)]
            // SAFETY: `patches::rows` gave rows of the padded depth, and the rule of this method
            // gave the panel its length for that depth.
            || unsafe { M::multiply(context, product, &block) },
        );
    }
}

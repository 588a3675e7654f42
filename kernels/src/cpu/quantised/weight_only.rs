//! Microkernels for `f32` rows and narrow weights, which become floats only in registers.

use super::product::{Block, Method};
use super::tile::each_tile;
use super::{Context, Lanes};
use crate::params::CodeProduct;

/// A panel is `i8 [depth, column]`. The columns' scales are left to the first stage.
pub struct Bytes<const ROWS: usize, const VECTORS: usize>;

/// For each block of the depth, a panel holds each column's scale, and then `[pair of the depth,
/// column]` with the earlier weight in the low four bits.
pub struct Nibbles<const ROWS: usize, const VECTORS: usize>;

impl<V: Lanes, const ROWS: usize, const VECTORS: usize> Method<V> for Bytes<ROWS, VECTORS> {
    const COLUMNS: usize = VECTORS * V::LANES;

    #[inline(always)]
    unsafe fn multiply(_: &Context<'_>, product: &CodeProduct, block: &Block<'_, V>) {
        let width = VECTORS * V::LANES;
        let (mut next, fetch) = (block.next, width.div_ceil(block.count.div_ceil(ROWS)));
        each_tile!(block, ROWS, |rows, first, count| {
            let mut sums = [[V::splat(0); VECTORS]; ROWS];
            // SAFETY: `CodeProduct::check_bytes` gives each row `depth` floats, and the panel
            // `width` bytes for each of them.
            unsafe {
                for term in 0..product.depth {
                    V::prefetch(next);
                    let mut weights = [V::splat(0); VECTORS];
                    for (at, weights) in weights.iter_mut().enumerate() {
                        *weights = V::load_signed(block.panel.add(term * width + at * V::LANES))
                            .to_floats();
                    }
                    add_products(&mut sums, rows, term, weights);
                    next = next.wrapping_add(fetch);
                }
                block.writer.write(sums, first, count);
            }
        });
    }
}

impl<V: Lanes, const ROWS: usize, const VECTORS: usize> Method<V> for Nibbles<ROWS, VECTORS> {
    const COLUMNS: usize = VECTORS * V::LANES;

    #[inline(always)]
    unsafe fn multiply(_: &Context<'_>, product: &CodeProduct, block: &Block<'_, V>) {
        let width = VECTORS * V::LANES;
        let (mut next, fetch) =
            (block.next, (width + width / 4).div_ceil(block.count.div_ceil(ROWS)));
        each_tile!(block, ROWS, |rows, first, count| {
            let (mut sums, mut panel) = ([[V::splat(0); VECTORS]; ROWS], block.panel);
            // SAFETY: `CodeProduct::check_nibbles` gives each row an even `depth` of floats, and
            // the panel `width` scales for each block and `width` bytes for each pair.
            unsafe {
                for start in (0..product.depth).step_by(CodeProduct::BLOCK) {
                    let scales = panel.cast::<[V; VECTORS]>().read_unaligned();
                    panel = panel.add(size_of_val(&scales));
                    for term in (start..product.depth.min(start + CodeProduct::BLOCK)).step_by(2) {
                        V::prefetch(next);
                        for half in 0..2 {
                            let mut weights = scales;
                            for (at, weights) in weights.iter_mut().enumerate() {
                                let codes =
                                    V::load_signed(panel.add(at * V::LANES)).nibbles()[half];
                                *weights = codes.to_floats().mul(*weights);
                            }
                            add_products(&mut sums, rows, term + half, weights);
                        }
                        (panel, next) = (panel.add(width), next.wrapping_add(fetch));
                    }
                }
                block.writer.write(sums, first, count);
            }
        });
    }
}

/// # Safety
/// Each row has the element `term`.
#[inline(always)]
unsafe fn add_products<V: Lanes, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    rows: [*const u8; ROWS],
    term: usize,
    weights: [V; VECTORS],
) {
    for (sums, row) in sums.iter_mut().zip(rows) {
        // SAFETY: by the contract the row has that element, of 4 bytes.
        let x = V::splat(unsafe { row.cast::<i32>().add(term).read_unaligned() });
        for (sum, weights) in sums.iter_mut().zip(weights) {
            *sum = x.mul_add(weights, *sum);
        }
    }
}

//! The microkernel on dot products: some rows times one panel, a register tile at a time.
//!
//! A panel holds the sum that each column starts from, which makes up for the activations' zero,
//! and then `[group of the depth, column, weight in the group]`.

use core::sync::atomic::{Ordering, compiler_fence};

use super::product::{Block, Method};
use super::{Context, Lanes};
use crate::params::CodeProduct;

/// Runs `$body` for each tile of a block, with the address of each of its rows, its first row and
/// the number of them that exist. The others repeat the last.
macro_rules! each_tile {
    ($block:ident, $height:ident, |$rows:ident, $first:ident, $count:ident| $body:block) => {
        for $first in (0..$block.count).step_by($height) {
            let $count = $height.min($block.count - $first);
            let mut $rows = [$block.rows; $height];
            for (at, row) in $rows.iter_mut().enumerate() {
                *row = row.wrapping_offset(($first + at.min($count - 1)) as isize * $block.stride);
            }
            $body
        }
    };
}

pub(super) use each_tile;

#[cfg_attr(arm, expect(dead_code, reason = "NEON has methods of its own"))]
pub struct Dots<const ROWS: usize, const VECTORS: usize>;

impl<V: Lanes, const ROWS: usize, const VECTORS: usize> Method<V> for Dots<ROWS, VECTORS> {
    const COLUMNS: usize = VECTORS * V::LANES;

    #[inline(always)]
    unsafe fn multiply(_: &Context<'_>, product: &CodeProduct, block: &Block<'_, V>) {
        let (groups, vector_bytes) = (product.depth / V::GROUP, V::GROUP * V::LANES);
        let fetch = (VECTORS * vector_bytes).div_ceil(block.count.div_ceil(ROWS));
        let mut next = block.next;
        each_tile!(block, ROWS, |rows, first, count| {
            // SAFETY: `CodeProduct::check` makes the depth whole groups, and gives the panel its
            // first sums and then a weight for each column and element of the depth.
            unsafe {
                let mut sums = first_sums::<V, ROWS, VECTORS>(block, block.panel, first, count);
                let mut panel = block.panel.add(VECTORS * size_of::<V>());
                for group in 0..groups {
                    V::prefetch(next);
                    let mut weights = [V::splat(0); VECTORS];
                    for (at, weights) in weights.iter_mut().enumerate() {
                        *weights = V::load_weights(panel.add(at * vector_bytes));
                    }
                    for (sums, row) in sums.iter_mut().zip(rows) {
                        let codes = V::splat(row.cast::<i32>().add(group).read_unaligned());
                        for (sum, weights) in sums.iter_mut().zip(weights) {
                            *sum = sum.dot(codes, weights);
                        }
                        // Loads that are hoisted from later rows would push sums out of the registers.
                        compiler_fence(Ordering::SeqCst);
                    }
                    (panel, next) = (panel.add(VECTORS * vector_bytes), next.wrapping_add(fetch));
                }
                block.writer.write_sums(sums, first, count);
            }
        });
    }
}

/// What a tile's sums start from.
///
/// # Safety
/// The panel is the block's, which has `count` rows from row `first`.
#[inline(always)]
pub(super) unsafe fn first_sums<V: Lanes, const ROWS: usize, const VECTORS: usize>(
    block: &Block<'_, V>,
    panel: *const u8,
    first: usize,
    count: usize,
) -> [[V; VECTORS]; ROWS] {
    // SAFETY: by the contract the panel starts with a sum for each column, and the block has the
    // rows.
    unsafe {
        let mut sums = [panel.cast::<[V; VECTORS]>().read_unaligned(); ROWS];
        block.add_row_terms(&mut sums, first, count);
        sums
    }
}

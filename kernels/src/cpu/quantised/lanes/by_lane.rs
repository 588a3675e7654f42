//! Products on AArch64's `sdot`, with a group of each row's codes taken from one lane.

use super::Lanes;
use super::neon::Quad;
use crate::cpu::Context;
use crate::cpu::isa::by_lane::by_lane;
use crate::cpu::quantised::product::{Block, Method};
use crate::cpu::quantised::tile::{each_tile, first_sums};
use crate::params::CodeProduct;

type V = Quad<true>;

const BYTES: usize = size_of::<V>();

/// Its panels are those of [`Dots`](crate::cpu::quantised::tile::Dots).
pub struct ByLane<const ROWS: usize, const VECTORS: usize>;

impl<const ROWS: usize, const VECTORS: usize> Method<V> for ByLane<ROWS, VECTORS> {
    const COLUMNS: usize = VECTORS * V::LANES;

    #[inline(always)]
    unsafe fn multiply(_: &Context<'_>, product: &CodeProduct, block: &Block<'_, V>) {
        // SAFETY: the contract is the same, and `Machine::new` found the instructions of the one set
        // that names this method.
        unsafe { multiply::<ROWS, VECTORS>(product.depth, block) }
    }
}

/// # Safety
/// See [`Method::multiply`].
#[target_feature(enable = "dotprod")]
unsafe fn multiply<const ROWS: usize, const VECTORS: usize>(depth: usize, block: &Block<'_, V>) {
    each_tile!(block, ROWS, |rows, first, count| {
        // SAFETY: `CodeProduct::check` makes the depth whole groups, and gives the panel its first
        // sums and then a weight for each column and element of the depth.
        unsafe {
            let mut sums = first_sums::<V, ROWS, VECTORS>(block, block.panel, first, count);
            let (mut panel, mut at) = (block.panel.add(VECTORS * BYTES), 0);
            while at < depth / BYTES * BYTES {
                by_lane!(
                    "sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]",
                    V::load,
                    sums,
                    |row| rows[row].add(at),
                    panel
                );
                (panel, at) = (panel.add(V::LANES * VECTORS * BYTES), at + BYTES);
            }
            while at < depth {
                let weights = panel.cast::<[V; VECTORS]>().read_unaligned();
                for (sums, row) in sums.iter_mut().zip(rows) {
                    let codes = V::splat(row.add(at).cast::<i32>().read_unaligned());
                    for (sum, weights) in sums.iter_mut().zip(weights) {
                        *sum = sum.dot(codes, weights);
                    }
                }
                (panel, at) = (panel.add(VECTORS * BYTES), at + V::GROUP);
            }
            block.writer.write_sums(sums, first, count);
        }
    });
}

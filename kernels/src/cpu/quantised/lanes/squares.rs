//! AArch64's `i8mm`, whose `smmla` multiplies two rows of eight codes by two columns. That is twice
//! the work of a dot product.
//!
//! A panel is that of the dot products with groups of eight, so each of its vectors has two columns.

use core::arch::aarch64::*;
use core::arch::asm;

use super::Lanes;
use super::neon::Quad;
use crate::cpu::Context;
use crate::cpu::quantised::product::{Block, Method};
use crate::cpu::quantised::tile::{each_tile, first_sums};
use crate::params::CodeProduct;

type V = Quad<true>;

const ROWS: usize = 6;
const VECTORS: usize = 4;
const COLUMNS: usize = VECTORS * V::LANES;
const GROUP: usize = 8;

pub struct Squares;

impl Method<V> for Squares {
    const COLUMNS: usize = COLUMNS;

    #[inline(always)]
    unsafe fn multiply(_: &Context<'_>, product: &CodeProduct, block: &Block<'_, V>) {
        // SAFETY: the contract is the same, and `Machine::new` found the instructions of the one set
        // that names this method.
        unsafe { multiply(product.depth / GROUP, block) }
    }
}

/// # Safety
/// See [`Method::multiply`]. The depth has this many groups.
#[target_feature(enable = "dotprod,i8mm")]
unsafe fn multiply(groups: usize, block: &Block<'_, V>) {
    each_tile!(block, ROWS, |rows, first, count| {
        // SAFETY: `CodeProduct::check` makes the depth whole groups, and gives the panel its first
        // sums and then a weight for each column and element of the depth.
        unsafe {
            let mut squares = [[vdupq_n_s32(0); COLUMNS / 2]; ROWS / 2];
            let mut panel = block.panel.add(4 * COLUMNS).cast::<i8>();
            for group in 0..groups {
                let mut codes = [vdupq_n_s8(0); ROWS / 2];
                for (codes, pair) in codes.iter_mut().zip(rows.as_chunks::<2>().0) {
                    let [upper, lower] = [pair[0].add(group * GROUP), pair[1].add(group * GROUP)];
                    *codes = vcombine_s8(vld1_s8(upper.cast()), vld1_s8(lower.cast()));
                }
                for pair in 0..COLUMNS / 2 {
                    let weights = vld1q_s8(panel.add(2 * GROUP * pair));
                    for (squares, codes) in squares.iter_mut().zip(codes) {
                        // Without `pure`, loads stay in their places and sums in their registers.
                        asm!(
                            "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
                            inout(vreg) squares[pair], in(vreg) codes, in(vreg) weights,
                            options(readonly, nostack, preserves_flags),
                        );
                    }
                }
                panel = panel.add(GROUP * COLUMNS);
            }
            let mut sums = first_sums::<V, ROWS, VECTORS>(block, block.panel, first, count);
            for ([upper, lower], squares) in sums.as_chunks_mut().0.iter_mut().zip(squares) {
                for (at, &[left, right]) in squares.as_chunks().0.iter().enumerate() {
                    let own = vcombine_s32(vget_low_s32(left), vget_low_s32(right));
                    upper[at] = upper[at].add(Quad(own));
                    let own = vcombine_s32(vget_high_s32(left), vget_high_s32(right));
                    lower[at] = lower[at].add(Quad(own));
                }
            }
            block.writer.write_sums(sums, first, count);
        }
    });
}

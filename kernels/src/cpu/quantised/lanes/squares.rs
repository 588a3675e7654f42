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
            // Without `pure`, loads stay in their places and sums in their registers.
            macro_rules! add_group {
                ($codes:expr) => {
                    for (at, pair) in panel.cast::<[[i8; 32]; VECTORS]>().as_ref_unchecked().iter().enumerate() {
                        let pair = [vld1q_s8(pair.as_ptr()), vld1q_s8(pair.as_ptr().add(16))];
                        for (column, weights) in (2 * at..).zip(pair) {
                            for (squares, codes) in squares.iter_mut().zip($codes) {
                                asm!(
                                    "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
                                    inout(vreg) squares[column], in(vreg) codes, in(vreg) weights,
                                    options(readonly, nostack, preserves_flags),
                                );
                            }
                        }
                    }
                    panel = panel.add(GROUP * COLUMNS);
                };
            }
            let pairs = rows.as_chunks::<2>().0;
            for at in (0..groups / 2).map(|pair| 2 * GROUP * pair) {
                let [mut first, mut second] = [[vdupq_n_u8(0); ROWS / 2]; 2];
                for (index, [upper, lower]) in pairs.iter().enumerate() {
                    // Left to itself, the optimiser puts off the second, and runs out of registers.
                    asm!(
                        "zip2 {second:v}.2d, {upper:v}.2d, {lower:v}.2d",
                        "zip1 {upper:v}.2d, {upper:v}.2d, {lower:v}.2d",
                        upper = inout(vreg) vld1q_u8(upper.add(at)) => first[index],
                        lower = in(vreg) vld1q_u8(lower.add(at)), second = out(vreg) second[index],
                        options(readonly, nostack, preserves_flags),
                    );
                }
                add_group!(first);
                add_group!(second);
            }
            if groups % 2 == 1 {
                let (mut codes, at) = ([vdupq_n_u8(0); ROWS / 2], (groups - 1) * GROUP);
                for (codes, [upper, lower]) in codes.iter_mut().zip(pairs) {
                    *codes = vcombine_u8(vld1_u8(upper.add(at)), vld1_u8(lower.add(at)));
                }
                add_group!(codes);
                _ = panel;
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

//! Products on AArch64 without `sdot`, by multiplications that widen bytes to 16 bits.
//!
//! Two products are joined in 16 bits before they go to the sums. Their sum could overflow, but their
//! difference cannot. So the second is `!code * weight`, which is `-(code + 1) * weight`, and each
//! column starts less those weights.

use core::arch::aarch64::*;
use core::arch::asm;

use super::Lanes;
use super::neon::Quad;
use crate::cpu::Context;
use crate::cpu::quantised::product::{Block, Method};
use crate::cpu::quantised::tile::each_tile;
use crate::params::CodeProduct;

type V = Quad<false>;

const VECTORS: usize = 4;

/// Its panels are those of [`Dots`](crate::cpu::quantised::tile::Dots). Each vector of columns
/// takes two of sums, so a tile has two rows at most.
pub struct Long<const ROWS: usize>;

impl<const ROWS: usize> Method<V> for Long<ROWS> {
    const COLUMNS: usize = VECTORS * V::LANES;

    #[inline(always)]
    unsafe fn multiply(_: &Context<'_>, product: &CodeProduct, block: &Block<'_, V>) {
        let groups = product.depth / V::GROUP;
        // SAFETY: `CodeProduct::check` makes the depth whole groups, and gives the panel its first
        // sums and then a weight for each column and element of the depth.
        unsafe {
            let weights = |group: usize| {
                block.panel.cast::<[int8x16_t; VECTORS]>().add(1 + group).read_unaligned()
            };
            let mut excess = [vdupq_n_s32(0); VECTORS];
            for pair in 0..groups / 2 {
                for (excess, weights) in excess.iter_mut().zip(weights(2 * pair + 1)) {
                    *excess = vpadalq_s16(*excess, vpaddlq_s8(weights));
                }
            }
            let mut starts = [[vdupq_n_s32(0); 2]; VECTORS];
            for (at, [low, high]) in starts.iter_mut().enumerate() {
                let start = vsubq_s32(V::load(block.panel.add(at * size_of::<V>())).0, excess[at]);
                (*low, *high) = (vzip1q_s32(start, *low), vzip2q_s32(start, *high));
            }
            each_tile!(block, ROWS, |rows, first, count| {
                let (mut halves, mut next) = ([starts; ROWS], rows);
                let mut panel = block.panel.add(VECTORS * size_of::<V>());
                for _ in 0..groups / 2 {
                    add_two_groups(&mut halves, &mut next, panel);
                    panel = panel.add(2 * VECTORS * size_of::<V>());
                }
                let mut sums = [[V::splat(0); VECTORS]; ROWS];
                for (sum, &[low, high]) in
                    sums.as_flattened_mut().iter_mut().zip(halves.as_flattened())
                {
                    *sum = Quad(vpaddq_s32(low, high));
                }
                block.add_row_terms(&mut sums, first, count);
                if groups % 2 == 1 {
                    for (sums, row) in sums.iter_mut().zip(next) {
                        let codes = V::splat(row.cast::<i32>().read_unaligned());
                        for (at, sum) in sums.iter_mut().enumerate() {
                            *sum = sum.dot(codes, V::load(panel.add(at * size_of::<V>())));
                        }
                    }
                }
                block.writer.write_sums(sums, first, count);
            });
        }
    }
}

/// Adds two groups of the depth to two sums for each column, and moves the rows past them.
///
/// The instructions are not `pure`, so they stay in this order, which gives each result time to arrive.
///
/// # Safety
/// The rows and the panel have those groups.
#[inline(always)]
unsafe fn add_two_groups<const ROWS: usize>(
    halves: &mut [[[int32x4_t; 2]; VECTORS]; ROWS],
    rows: &mut [*const u8; ROWS],
    panel: *const u8,
) {
    macro_rules! in_order {
        ($($text:tt)*) => { asm!($($text)*, options(readonly, nostack, preserves_flags)) };
    }
    // SAFETY: it reads two groups of each row and of the panel, which the contract gives them.
    unsafe {
        let weights =
            |at: usize| [at, VECTORS + at].map(|at| V::load(panel.add(at * size_of::<V>())).0);
        let (mut codes, mut next) = ([[vdupq_n_s32(0); 2]; ROWS], weights(0));
        for ([even, odd], row) in codes.iter_mut().zip(rows) {
            in_order!(
                "ld1r {{{:v}.4s}}, [{row}], #4",
                "ld1r {{{:v}.4s}}, [{row}], #4",
                out(vreg) * even,
                out(vreg) * odd,
                row = inout(reg) * row
            );
        }
        for at in 0..VECTORS {
            let ([even, odd], mut products) = (next, [[vdupq_n_s16(0); 2]; ROWS]);
            if at + 1 < VECTORS {
                next = weights(at + 1);
            }
            for ([low, high], [codes, inverted]) in products.iter_mut().zip(&mut codes) {
                in_order!(
                    "smull {0:v}.8h, {2:v}.8b, {3:v}.8b", "smull2 {1:v}.8h, {2:v}.16b, {3:v}.16b",
                    out(vreg) *low, out(vreg) *high, in(vreg) *codes, in(vreg) even
                );
                if at == 0 {
                    in_order!("mvn {0:v}.16b, {0:v}.16b", inout(vreg) * inverted);
                }
            }
            for ([low, high], [_, inverted]) in products.iter_mut().zip(codes) {
                in_order!(
                    "smlsl {0:v}.8h, {2:v}.8b, {3:v}.8b", "smlsl2 {1:v}.8h, {2:v}.16b, {3:v}.16b",
                    inout(vreg) *low, inout(vreg) *high, in(vreg) inverted, in(vreg) odd
                );
            }
            for (halves, products) in halves.iter_mut().zip(products) {
                for (sum, product) in halves[at].iter_mut().zip(products) {
                    in_order!("sadalp {:v}.4s, {:v}.8h", inout(vreg) *sum, in(vreg) product);
                }
            }
        }
    }
}

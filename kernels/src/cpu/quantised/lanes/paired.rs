//! AVX2's byte products, without their saturation.
//!
//! `vpmaddubsw` adds two products in 16 bits, which can overflow. The compiler knows the weights, so
//! it splits the few groups of four that could, and pairs up those with room for four products in
//! 16 bits. That takes three multiplications for 64 terms, where 16-bit codes take four.
//!
//! A panel holds each column's first sum, the groups of weights, and then each group's `u16`
//! position in a row.

use core::arch::x86_64::*;
use core::sync::atomic::{Ordering, compiler_fence};

use super::Lanes;
use super::avx2::Ymm;
use crate::cpu::Context;
use crate::cpu::quantised::product::{Block, Method};
use crate::cpu::quantised::tile::{each_tile, first_sums};
use crate::params::{CodeProduct, Pairing};

const ROWS: usize = 4;
const GROUP_BYTES: usize = 64;

pub struct Paired;

impl Method<Ymm> for Paired {
    const COLUMNS: usize = 16;

    #[inline(always)]
    unsafe fn multiply(context: &Context<'_>, product: &CodeProduct, block: &Block<'_, Ymm>) {
        let pairings = context.table.list(product.pairings);
        let Pairing { start, pairs, singles } =
            pairings[block.batch * product.panels.shape[1] + block.index];
        let panel = block.panel.wrapping_add(start);
        let bytes = GROUP_BYTES + (2 * pairs + singles) * (GROUP_BYTES + 2);
        let (mut next, fetch) =
            (panel.wrapping_add(bytes), 2 * GROUP_BYTES / block.count.div_ceil(ROWS));
        each_tile!(block, ROWS, |rows, first, count| {
            // SAFETY: `check_pairings` found the groups and their positions in the weights, and
            // four bytes of a row at each position.
            unsafe {
                let mut sums = first_sums::<Ymm, ROWS, 2>(block, panel, first, count);
                let mut weights = panel.add(GROUP_BYTES);
                let mut positions = weights.add((2 * pairs + singles) * GROUP_BYTES).cast::<u16>();
                for _ in 0..pairs {
                    <Ymm>::prefetch(next);
                    <Ymm>::prefetch(next.wrapping_add(GROUP_BYTES));
                    add_groups::<2>(&mut sums, rows, weights, positions);
                    (weights, positions) = (weights.add(2 * GROUP_BYTES), positions.add(2));
                    next = next.wrapping_add(fetch);
                }
                for _ in 0..singles {
                    <Ymm>::prefetch(next);
                    add_groups::<1>(&mut sums, rows, weights, positions);
                    (weights, positions) = (weights.add(GROUP_BYTES), positions.add(1));
                    next = next.wrapping_add(fetch / 2);
                }
                block.writer.write_sums(sums, first, count);
            }
        });
    }
}

/// Adds the products of some groups, whose sum fits 16 bits.
///
/// # Safety
/// There are that many groups and positions, and each position lies in the rows.
#[cfg_attr(not(unoptimised), inline(always))]
unsafe fn add_groups<const GROUPS: usize>(
    sums: &mut [[Ymm; 2]; ROWS],
    rows: [*const u8; ROWS],
    weights: *const u8,
    positions: *const u16,
) {
    // SAFETY: by the contract there are `GROUPS` of each, and a row has four bytes at each
    // position.
    unsafe {
        let weights = weights.cast::<[[__m256i; 2]; GROUPS]>().read_unaligned();
        let positions = positions.cast::<[u16; GROUPS]>().read_unaligned();
        for (sums, row) in sums.iter_mut().zip(rows) {
            let mut words = [_mm256_setzero_si256(); 2];
            for (weights, position) in weights.iter().zip(positions) {
                let codes =
                    _mm256_set1_epi32(row.add(position.into()).cast::<i32>().read_unaligned());
                for (word, &weights) in words.iter_mut().zip(weights) {
                    *word = _mm256_add_epi16(*word, _mm256_maddubs_epi16(codes, weights));
                }
            }
            for (sum, word) in sums.iter_mut().zip(words) {
                *sum = sum.dot(Ymm(word), Ymm(_mm256_set1_epi16(1)));
            }
            // Loads that are hoisted from the next row would push sums out of the registers.
            compiler_fence(Ordering::SeqCst);
        }
    }
}

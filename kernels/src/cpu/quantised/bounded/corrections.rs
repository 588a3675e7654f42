//! Adds back what was taken out of a block's rows: their levels and their outliers.

use core::arch::x86_64::*;

use super::{Block, Lanes, Outlier, Pair, Ymm};

/// Writes the block's `offsets` for a panel, and returns the products of its levels.
///
/// # Safety
/// The weights have the block's depth.
#[cfg_attr(not(unoptimised), inline(always))]
pub(super) unsafe fn add_up_levels(
    &Block { levels, offsets, depth, .. }: &Block,
    weights: *const u8,
) -> [Ymm; 2] {
    // SAFETY: the levels have the depth, and the offsets room for one more step.
    unsafe {
        let (mut sums, mut totals) = ([_mm256_setzero_si256(); 2], [<Ymm>::splat(0); 2]);
        offsets.cast::<Pair>().write_unaligned(sums);
        for step in 0..depth / 4 {
            let level = _mm256_set1_epi32(levels.cast::<i32>().add(step).read_unaligned());
            let weights = weights.cast::<Pair>().add(step).read_unaligned();
            for at in 0..2 {
                let pairs = _mm256_maddubs_epi16(level, weights[at]);
                sums[at] = _mm256_add_epi16(sums[at], pairs);
                totals[at] = totals[at].dot(Ymm(pairs), Ymm(_mm256_set1_epi16(1)));
            }
            offsets.cast::<Pair>().add(step + 1).write_unaligned(sums);
        }
        totals
    }
}

/// # Safety
/// The weights have the block's depth, and `sums` is a half of its first row of them.
#[cfg_attr(not(unoptimised), inline(always))]
pub(super) unsafe fn add_outliers(block: &Block, weights: *const u8, sums: *mut u8) {
    /// For each half of a step, the shuffle that makes its two weights the high bytes of a lane.
    static SPREAD: [[u32; 4]; 2] = [
        [0x0180_0080, 0x0580_0480, 0x0980_0880, 0x0d80_0c80],
        [0x0380_0280, 0x0780_0680, 0x0b80_0a80, 0x0f80_0e80],
    ];
    // SAFETY: `rows::prepare` wrote these outliers, each for a step and a row of the block.
    unsafe {
        for at in 0..block.outlier_count {
            let outlier: *const Outlier = block.outliers.add(at);
            let spread = SPREAD.as_ptr().add((*outlier).half.into());
            let spread = _mm256_broadcastsi128_si256(_mm_loadu_si128(spread.cast()));
            let values =
                <Ymm>::splat((&raw const (*outlier).values).cast::<i32>().read_unaligned());
            let weights = weights.add((*outlier).weights as usize).cast::<Pair>().read_unaligned();
            let sums = sums.add((*outlier).sums.into()).cast::<Ymm>();
            for (at, weights) in weights.into_iter().enumerate() {
                let weights = Ymm(_mm256_srai_epi16::<8>(_mm256_shuffle_epi8(weights, spread)));
                sums.add(at).write_unaligned(sums.add(at).read_unaligned().dot(values, weights));
            }
        }
    }
}

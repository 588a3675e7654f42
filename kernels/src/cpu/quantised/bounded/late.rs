//! Packs and measures one panel of a right side that is known only at run time.

use core::arch::x86_64::*;

use super::super::packing;
use super::measures::{greatest, half_squares};
use super::{CHUNK, COLUMNS, Context, Lanes, Pair, STEP, Ymm};
use crate::params::{BoundedProduct, CodeProduct};

/// Fills this part's panel from `corner`, and returns its address.
///
/// # Safety
/// The layer passed its rule, and `right` has that batch and column.
#[inline(always)]
pub(super) unsafe fn pack(
    context: &Context<'_>,
    product: &CodeProduct,
    corner: [usize; 2],
) -> *const u8 {
    <Ymm>::outline(
        #[inline(always)]
        // SAFETY: the rule gives this part a whole panel of the product's depth.
        move || unsafe {
            let (panel, steps) =
                (context.element(&product.panels, [context.part]), product.depth / 4);
            packing::pack_groups::<4>(context, product, corner, COLUMNS, panel.add(STEP));
            let (weights, chunks) = (panel.add(STEP).cast::<Pair>(), product.depth.div_ceil(CHUNK));
            let limits = weights.add(steps).cast::<[u16; 4]>();
            let (zero, ones) = (_mm256_setzero_si256(), _mm256_set1_epi8(1));
            let (mut totals, mut before) = ([<Ymm>::splat(0); 2], [zero; 2]);
            for chunk in 0..chunks {
                // For each kind of run, minus half of the greatest sum of squares in each lane.
                let mut least = [zero; 4];
                for (at, (total, before)) in totals.iter_mut().zip(&mut before).enumerate() {
                    let (mut runs, mut sums) = ([zero; 8], zero);
                    for (step, squares) in (8 * chunk..steps).zip(&mut runs) {
                        let weights = weights.add(step).read_unaligned()[at];
                        sums = _mm256_add_epi16(sums, _mm256_maddubs_epi16(ones, weights));
                        *squares = half_squares(_mm256_abs_epi8(weights));
                    }
                    *total = total.dot(Ymm(sums), Ymm(_mm256_set1_epi16(1)));
                    for (least, count) in least.iter_mut().zip([4, 2, 1]) {
                        for run in 0..count {
                            runs[run] = _mm256_adds_epi16(runs[2 * run], runs[2 * run + 1]);
                            *least = _mm256_min_epi16(*least, runs[run]);
                        }
                    }
                    least[3] = _mm256_min_epi16(least[3], _mm256_adds_epi16(runs[0], *before));
                    *before = if chunk.is_multiple_of(2) { runs[0] } else { zero };
                }
                let halves = greatest(least);
                let limit = |kind: usize| match (halves >> (16 * kind)) as i16 {
                    i16::MAX => BoundedProduct::limit((4 * 128 * 128) << kind),
                    half => BoundedProduct::limit(2 * i32::from(half)),
                };
                // Centred rows have the same limits as others.
                for limits in [limits, limits.add(chunks)] {
                    let own = [limit(0), limit(1), limit(2), BoundedProduct::NEVER];
                    limits.add(chunk).write_unaligned(own);
                    limits.add(chunk & !1).cast::<u16>().add(3).write_unaligned(limit(3));
                }
            }
            panel.cast::<[Ymm; 2]>().write_unaligned(totals);
            panel.cast_const()
        },
    )
}

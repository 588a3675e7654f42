//! Turns a query's scores into the weights of its values.

use core::f32::consts::LOG2_E;
use core::ops::Range;

use super::{Bundle, Context, Vector, load_up_to, math, rows};
use crate::params::Attention;

/// One query's scores for some keys, with room for whole vectors.
#[derive(Clone, Copy)]
pub(super) struct Scores {
    pub start: *mut f32,
    pub count: usize,
}

impl Scores {
    /// Those of `own` in a row that starts with the score of the key `first`.
    #[inline(always)]
    pub fn of(row: *mut f32, first: usize, own: &Range<usize>) -> Self {
        let skipped = if own.is_empty() { 0 } else { own.start - first };
        Self { start: row.wrapping_add(skipped), count: own.len() }
    }

    /// Adds the mask, from this place in it, and hides the spare lanes. Returns the greatest score.
    ///
    /// # Safety
    /// The scores have their room, and the attention has these keys.
    #[inline(always)]
    pub unsafe fn mask<V: Vector>(
        self,
        context: &Context<'_>,
        attention: &Attention,
        place: [usize; 4],
    ) -> f32 {
        let (scores, mask) = (self.start, context.floats(&attention.mask, place));
        rows::greatest(
            self.count,
            // SAFETY: the scores have whole vectors. `Attention::check` gives the mask an adjacent
            // float for each key, or else no strides, so that it stays null.
            #[inline(always)]
            |at, lanes| unsafe {
                let mut score = V::load(scores.add(at));
                if !mask.is_null() {
                    let term: V = load_up_to(mask.add(at), lanes);
                    score = score.add(term);
                    if attention.mask_fills.get() {
                        let fill = V::splat(0.0).sub(term);
                        score = V::splat(Attention::FILLING).if_less(term, fill, score);
                    }
                }
                if !mask.is_null() || lanes < V::LANES {
                    rows::filled(score, lanes, V::splat(f32::NEG_INFINITY)).store(scores.add(at));
                }
                score
            },
        )
    }

    /// Replaces each score by `exp(score - greatest)`, and returns their sum.
    ///
    /// # Safety
    /// They have been through [`Self::mask`].
    #[inline(always)]
    pub unsafe fn weigh<V: Vector, const FAST: bool>(self, greatest: f32) -> f32 {
        let bundled = Bundle::<V>::covers(self.count);
        // SAFETY: the scores have whole vectors, and the first stretch is whole bundles of them.
        unsafe {
            let most = self.weigh_some::<Bundle<V>, FAST>(0..bundled, greatest).total();
            math::sum(most.add(self.weigh_some::<V, FAST>(bundled..self.count, greatest)))
        }
    }

    /// [`Self::weigh`] for some keys, with a sum for each lane.
    ///
    /// # Safety
    /// There are whole vectors from the first of those keys to past the last.
    #[inline(always)]
    unsafe fn weigh_some<V: Vector, const FAST: bool>(
        self,
        keys: Range<usize>,
        greatest: f32,
    ) -> V {
        let (greatest, mut sum, mut at) = (V::splat(greatest), V::splat(0.0), keys.start);
        while at < keys.end {
            // SAFETY: by the contract a whole vector starts here.
            unsafe {
                let power = V::load(self.start.add(at)).sub(greatest).mul(V::splat(LOG2_E));
                let weight = math::exp2::<V, FAST>(power);
                weight.store(self.start.add(at));
                sum = sum.add(weight);
            }
            at = V::opaque((at + V::LANES) as isize) as usize;
        }
        sum
    }

    /// Makes them weights, and returns the factor that makes their sum 1, or 0 for a row of zeros.
    ///
    /// # Safety
    /// They have been through [`Self::mask`], which gave `greatest`.
    #[inline(always)]
    pub unsafe fn normalise<V: Vector, const FAST: bool>(
        self,
        attention: &Attention,
        greatest: f32,
    ) -> f32 {
        let is_zero = attention.zero_masked_rows.get() || self.count == 0;
        let masked = is_zero && greatest == f32::NEG_INFINITY;
        // SAFETY: by the contract, they are masked and have their room.
        unsafe {
            let sum = self.weigh::<V, FAST>(if masked { 0.0 } else { greatest });
            let factor = if masked { sum } else { 1.0 / sum };
            if attention.zero_undefined_rows.get() && factor.is_nan() {
                self.start.write_bytes(0, self.count);
                return 0.0;
            }
            factor
        }
    }

    /// Gives no weight to the other keys among the `count` from `first`, which hold these.
    ///
    /// # Safety
    /// All of those are in the row.
    #[inline(always)]
    pub unsafe fn clear_around(self, first: *mut f32, count: usize) {
        if self.count < count {
            // SAFETY: both stretches lie among the `count`, before and after these scores.
            unsafe {
                let before =
                    if self.count == 0 { 0 } else { self.start.offset_from_unsigned(first) };
                first.write_bytes(0, before);
                first.add(before + self.count).write_bytes(0, count - before - self.count);
            }
        }
    }
}

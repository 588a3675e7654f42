//! The stages that rescale in integers, exactly as [`crate::fixed::rescale`] does.

use super::{Context, Lanes};
use crate::BinaryOp;
use crate::fixed::Rounding;
use crate::params::Rescaling;

/// Applies them to a tile in memory, which is `vectors` wide and has its first element at `corner`.
/// There is one copy of this for all sizes of tile.
///
/// # Safety
/// The rescaling passed `Rescaling::check`, and the output has the corner and the tile's rows.
#[inline(always)]
pub(super) unsafe fn apply<V: Lanes>(
    context: &Context<'_>,
    rescaling: &Rescaling,
    corner @ [batch, _, column]: [usize; 3],
    (tile, vectors): (&mut [V], usize),
) {
    V::outline(
        #[inline(always)]
        move || {
            let columns = rescaling.output.shape[2] - column;
            let [nought, one, sign, half] =
                [V::splat(0), V::splat(1), V::splat(31), V::splat(1 << 30)];
            for stage in context.table.list(rescaling.exact_stages) {
                let (terms, residual) = (&stage.terms, context.element(&stage.residual, corner));
                let twice = V::splat(-i32::from(stage.rounding.get() == Rounding::Twice));
                let (low, high) = match stage.clamps.get() {
                    true => (V::splat(stage.low as i32), V::splat(stage.high as i32)),
                    false => (V::splat(i32::MIN), V::splat(i32::MAX)),
                };
                let zero = V::splat(stage.zero as i32);
                for vector in 0..vectors.min(columns.div_ceil(V::LANES)) {
                    let first = vector * V::LANES;
                    // SAFETY: `Rescaling::check` lets 64 of each term be read from any column.
                    let (bias, factor, multiplier, shift) = unsafe {
                        let term = |term| context.element(terms, [batch, column, term, first]);
                        (V::load(term(0)), V::load(term(1)), V::load(term(2)), V::load(term(3)))
                    };
                    let (left, right) = (shift.max(nought), nought.sub(shift).max(nought));
                    let factor = factor.shift_left(left);
                    let is_shifted = shift.shift_right(sign);
                    let away = is_shifted.and(twice);
                    let nudge = half.sub(half.and(is_shifted.sub(away)));
                    let mut from = residual.wrapping_add(first);
                    for value in tile[vector..].iter_mut().step_by(vectors) {
                        let x = match residual.is_null() {
                            true => *value,
                            // SAFETY: a residual has the output's shape, and so this row.
                            false => unsafe {
                                V::load_codes(from, columns - first)
                                    .read_as(stage.residual.dtype.get())
                            },
                        };
                        let y = x.add(bias).low_product(factor).high_product(multiplier, nudge);
                        let y = y.add(y.shift_right(sign).and(away));
                        let y = y.shift_right(right).add(y.add(y).shift_right(right).and(one));
                        let y = y.add(zero).max(low).min(high);
                        *value = match (residual.is_null(), stage.op.get()) {
                            (true, _) => y,
                            (_, BinaryOp::Add) => value.add(y),
                            (_, BinaryOp::Sub) => value.sub(y),
                            _ => value.low_product(y),
                        };
                        from = from.wrapping_offset(stage.residual.strides[1]);
                    }
                }
            }
        },
    );
}

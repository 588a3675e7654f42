//! The usual epilogues of a matrix unit's codes, which keep their constants in registers.

use core::ops::Range;

use super::{Context, Lanes, Panel};
use crate::cpu::tiled::{Sink, Stripe, Sums, Unit};
use crate::params::{FloatStage, MATRIX_SIDE as SIDE};

/// A stage's constants.
#[derive(Clone, Copy)]
struct Terms<V, const VECTORS: usize> {
    scales: [V; VECTORS],
    biases: [V; VECTORS],
    low: V,
    high: V,
}

impl<V: Lanes, const VECTORS: usize> Terms<V, VECTORS> {
    /// # Safety
    /// The stage passed `Rescaling::check` for an output with that batch and column.
    #[inline(always)]
    unsafe fn of(context: &Context<'_>, stage: &FloatStage, corner: [usize; 2]) -> Self {
        let [scales, biases] = [&stage.scale, &stage.bias]
            .map(|view| context.floats(view, corner).cast::<[V; VECTORS]>());
        let (low, high) = (V::splat_float(stage.low.get()), V::splat_float(stage.high.get()));
        // SAFETY: that rule lets 64 floats be read from any column of the scale and the bias.
        unsafe {
            Self { scales: scales.read_unaligned(), biases: biases.read_unaligned(), low, high }
        }
    }
}

/// To codes: one stage, or if it `ADDS` a second with a residual of codes.
#[derive(Clone, Copy)]
pub(super) struct Fused<'a, U, V, const VECTORS: usize, const ADDS: bool> {
    panel: Panel<'a, U, V, VECTORS>,
    stripes: [Stripe; 2],
    count: usize,
    early: Terms<V, VECTORS>,
    last: Terms<V, VECTORS>,
    factor: V,
    zero: V,
    /// Whether it has all its columns, and saturating is all that the last stage needs.
    is_whole_and_bare: bool,
}

impl<'a, U: Unit, V: Lanes, const VECTORS: usize, const ADDS: bool> Fused<'a, U, V, VECTORS, ADDS> {
    /// # Safety
    /// The stages are the panel's, and of that kind.
    #[inline(always)]
    pub unsafe fn new(panel: Panel<'a, U, V, VECTORS>, [early, last]: [&FloatStage; 2]) -> Self {
        let Panel { context, rescaling, group, column, .. } = panel;
        let bounds = [last.low.get(), last.high.get()];
        Self {
            panel,
            stripes: panel.stripes(),
            count: rescaling.output.shape[2] - column,
            // SAFETY: the output has the panel's first column.
            early: unsafe { Terms::of(context, early, [group, column]) },
            // SAFETY: the same.
            last: unsafe { Terms::of(context, last, [group, column]) },
            factor: V::splat_float(last.residual_scale.get()),
            zero: V::splat(rescaling.zero as i32),
            is_whole_and_bare: rescaling.output.shape[2] - column >= SIDE
                && bounds == [f32::NEG_INFINITY, f32::INFINITY]
                && !(ADDS && rescaling.zero != 0),
        }
    }

    /// # Safety
    /// This part writes `count` columns of the next row, whose sums these are.
    #[inline(always)]
    unsafe fn write_row(&self, sums: *const Sums, count: usize, clamps: bool) {
        let Self { stripes: [output, residual], early, last, .. } = self;
        // SAFETY: the rule gives a residual the output's shape, and `count` ends each access.
        unsafe {
            let mut values = sums.cast::<[V; VECTORS]>().read();
            for (at, value) in values.iter_mut().enumerate() {
                let mut x = value.to_floats();
                if ADDS {
                    x = x.mul_add(early.scales[at], early.biases[at]);
                    x = x.at_least(early.low).at_most(early.high).round();
                }
                x = x.mul_add(last.scales[at], last.biases[at]);
                if ADDS {
                    let from = residual.first.wrapping_add(at * V::LANES);
                    let codes = V::load_codes(from, count.saturating_sub(at * V::LANES));
                    x = codes.to_floats().mul_add(self.factor, x);
                }
                if clamps {
                    x = x.at_least(last.low).at_most(last.high);
                }
                *value = x.to_integers();
                // After a residual there is mostly a ReLU, whose zero is 0.
                if clamps || !ADDS {
                    *value = value.add(self.zero);
                }
            }
            V::store_codes(values, output.first, count);
        }
    }
}

impl<U: Unit, V: Lanes, const VECTORS: usize, const ADDS: bool> Sink
    for Fused<'_, U, V, VECTORS, ADDS>
{
    const CODES: bool = true;
    const GRAIN: usize = 1;

    #[inline(always)]
    fn stripes(&self) -> [Stripe; 2] {
        self.stripes
    }

    #[inline(always)]
    fn skip(&mut self, rows: usize) {
        self.stripes[0].skip(rows);
        if ADDS {
            self.stripes[1].skip(rows);
        }
    }

    #[inline(always)]
    unsafe fn write(&self, sums: *mut Sums, _: usize) {
        // SAFETY: the contract is the same. A whole panel has every column, and needs no clamp if it is bare.
        unsafe {
            match self.is_whole_and_bare {
                true => self.write_row(sums, SIDE, false),
                false => self.write_row(sums, self.count, true),
            }
        }
    }

    #[inline(always)]
    unsafe fn complete(&self, rows: Range<usize>) {
        // SAFETY: the contract is the same.
        unsafe { self.panel.complete(rows) }
    }
}

/// One stage that gives `f32`, with any residual of those, as after a dynamic quantiser.
#[derive(Clone, Copy)]
pub(super) struct Floats<'a, U, V, const VECTORS: usize>(pub Fused<'a, U, V, VECTORS, false>);

impl<U: Unit, V: Lanes, const VECTORS: usize> Sink for Floats<'_, U, V, VECTORS> {
    const CODES: bool = true;
    const GRAIN: usize = 1;

    #[inline(always)]
    fn stripes(&self) -> [Stripe; 2] {
        self.0.stripes
    }

    #[inline(always)]
    fn skip(&mut self, rows: usize) {
        self.0.stripes[0].skip(rows);
        self.0.stripes[1].skip(rows);
    }

    #[inline(always)]
    unsafe fn write(&self, sums: *mut Sums, _: usize) {
        let Fused { stripes: [output, residual], count, last, factor, .. } = &self.0;
        for at in 0..VECTORS {
            let (bytes, lanes) = (at * size_of::<V>(), count.saturating_sub(at * V::LANES));
            // SAFETY: by the contract the sums and the output have this row. The rule gives a residual
            // the same shape, and `lanes` ends each access.
            unsafe {
                let x = V::load(sums.cast::<u8>().add(bytes)).to_floats();
                let mut x = x.mul_add(last.scales[at], last.biases[at]);
                if !residual.first.is_null() {
                    x = V::load_first(residual.first.wrapping_add(bytes), lanes)
                        .mul_add(*factor, x);
                }
                x.at_least(last.low)
                    .at_most(last.high)
                    .store_first(output.first.wrapping_add(bytes), lanes);
            }
        }
    }
}

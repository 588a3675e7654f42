//! Rescales a matrix unit's sums of codes.

use core::marker::PhantomData;
use core::ops::Range;

use super::writer::{self, Writer};
use super::{Context, Lanes};
use crate::cpu::tiled::{self, Sink, Stripe, Sums, Unit};
use crate::params::{FloatStage, MATRIX_SIDE as SIDE, Rescaling, TiledCodes};

/// A panel is `VECTORS` wide.
///
/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn product<U: Unit, V: Lanes, const VECTORS: usize>(
    context: &Context<'_>,
    TiledCodes { tiling, zero, rescaling }: &TiledCodes,
) {
    const { assert!(VECTORS * V::LANES == SIDE) };
    macro_rules! through {
        (|$panel:ident| $sink:expr) => {
            U::outline(
                #[inline(always)]
                // SAFETY: `TiledCodes::check` checked the tiling for this output, which the sinks
                // write. Each arm's sink suits its stages.
                || unsafe {
                    tiled::product::<U, _, 1>(
                        context,
                        (tiling, rescaling.output.shape[2]),
                        (*zero as u8, true),
                        #[inline(always)]
                        |group, column| {
                            let $panel = Panel::<U, V, VECTORS> {
                                context,
                                rescaling,
                                group,
                                row: 0,
                                column,
                                kinds: PhantomData,
                            };
                            $sink
                        },
                    );
                },
            )
        };
    }
    let gives_codes = rescaling.output.dtype.get().size() == 1;
    match context.table.list(rescaling.stages) {
        [only] if gives_codes && only.residual.is_none() => {
            through!(|panel| Fused::<_, _, _, false>::new(panel, [only; 2]));
        }
        [early, last]
            if gives_codes
                && early.residual.is_none()
                && !last.residual.is_none()
                && last.residual.dtype.get().size() == 1 =>
        {
            through!(|panel| Fused::<_, _, _, true>::new(panel, [early, last]));
        }
        _ => through!(|panel| panel),
    }
}

/// The columns of one panel, with any epilogue.
#[derive(Clone, Copy)]
struct Panel<'a, U, V, const VECTORS: usize> {
    context: &'a Context<'a>,
    rescaling: &'a Rescaling,
    group: usize,
    row: usize,
    column: usize,
    kinds: PhantomData<(U, V)>,
}

impl<U: Unit, V: Lanes, const VECTORS: usize> Sink for Panel<'_, U, V, VECTORS> {
    const CODES: bool = true;
    const GRAIN: usize = GRAIN;

    #[inline(always)]
    fn stripes(&self) -> [Stripe; 2] {
        let Self { context, rescaling, group, column, .. } = *self;
        let residuals = context.table.list(rescaling.stages).iter().map(|stage| &stage.residual);
        let residual = residuals.rev().find(|view| !view.is_none());
        let residual =
            residual.map_or(Stripe::NONE, |view| Stripe::of(context, view, [group, 0, column]));
        [Stripe::of(context, &rescaling.output, [group, 0, column]), residual]
    }

    #[inline(always)]
    fn skip(&mut self, rows: usize) {
        self.row += rows;
    }

    #[inline(always)]
    unsafe fn write(&self, sums: *mut Sums, count: usize) {
        let Self { context, rescaling, group, row: first, column, .. } = *self;
        U::outline(
            #[inline(always)]
            // SAFETY: no row past `count` is read, and by the contract this part writes those.
            move || unsafe {
                let mut tile = [[V::splat(0); VECTORS]; GRAIN];
                for (row, tile) in tile.iter_mut().enumerate() {
                    *tile = sums.add(row.min(count - 1)).cast::<[V; VECTORS]>().read();
                }
                Writer::new(context, rescaling, [group, 0, column]).write_sums(tile, first, count);
            },
        );
    }

    #[inline(always)]
    unsafe fn complete(&self, rows: Range<usize>) {
        let Self { context, rescaling, group, column, .. } = *self;
        let size = [rows.len(), SIDE.min(rescaling.output.shape[2] - column)];
        // SAFETY: by the contract this part has just written them.
        unsafe { writer::look_up::<V>(context, rescaling, [group, rows.start, column], size) }
    }
}

/// The rows that any epilogue takes at once.
const GRAIN: usize = 8;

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

/// The usual epilogues, which give codes: one stage, or if it `ADDS` a second with a residual of codes.
#[derive(Clone, Copy)]
struct Fused<'a, U, V, const VECTORS: usize, const ADDS: bool> {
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
    unsafe fn new(panel: Panel<'a, U, V, VECTORS>, [early, last]: [&FloatStage; 2]) -> Self {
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

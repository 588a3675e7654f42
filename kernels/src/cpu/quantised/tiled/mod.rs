//! Rescales a matrix unit's sums of codes.

mod fused;

use core::marker::PhantomData;
use core::ops::Range;

use self::fused::{Floats, Fused};
use super::writer::{self, Writer};
use super::{Context, Lanes};
use crate::DType;
use crate::cpu::tiled::{self, Sink, Stripe, Sums, Unit};
use crate::params::{MATRIX_SIDE as SIDE, Rescaling, TiledCodes};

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
        [only]
            if !gives_codes
                && (only.residual.is_none() || only.residual.dtype.get() == DType::F32) =>
        {
            through!(|panel| Floats(Fused::<_, _, _, false>::new(panel, [only; 2])));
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

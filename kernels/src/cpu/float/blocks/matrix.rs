//! The product on a matrix unit, with both factors as `bf16`. That is finer than rows of 8 bits.
//!
//! The scratch space holds a panel as `[pair, column, 2]`, and then each tile of rows as
//! `[slice, row, element]`. A slice is [`SIDE`] of the depth, which is padded with zeros.

use core::marker::PhantomData;
use core::ops::Range;

use half::bf16;

use super::super::load_up_to;
use super::super::matrix::Tiles;
use super::unpack::Sink;
use super::{Context, Dots, Job, Method, Panel, Vector, multiply};
use crate::params::{BlockProduct, MATRIX_SIDE as SIDE};

/// The lanes of a vector, and the side of one of the unit's four tiles of sums.
const HALF: usize = SIDE / 2;

/// # Safety
/// See [`Context`].
#[inline(always)]
pub(in crate::cpu) unsafe fn product<D: Dots, T: Tiles<D::Floats>>(
    context: &Context<'_>,
    product: &BlockProduct,
) {
    // SAFETY: the caller's promise.
    unsafe { multiply::<D, Narrowed<T>, SIDE, 2>(context, product) }
}

struct Narrowed<T>(PhantomData<T>);

impl Job<'_> {
    fn slices(&self) -> usize {
        self.product.a.shape[1].div_ceil(SIDE)
    }

    /// A slice of the panel, which is strip 0, or of the tile before this number.
    #[inline(always)]
    fn slice(&self, strip: usize, slice: usize) -> *mut bf16 {
        self.scratch.cast::<bf16>().wrapping_add((strip * self.slices() + slice) * SIDE * SIDE)
    }
}

/// Interleaves each two rows of a panel.
struct Pairs<V, T> {
    panel: *mut bf16,
    even: [V; 2],
    unit: PhantomData<T>,
}

impl<V: Vector, T: Tiles<V>> Sink<V, 2> for Pairs<V, T> {
    #[inline(always)]
    unsafe fn take(&mut self, start: usize, at: usize, weights: [V; 2]) {
        if at.is_multiple_of(2) {
            self.even = weights;
            return;
        }
        for (vector, odd) in weights.into_iter().enumerate() {
            // SAFETY: the rule gives the panel whole slices, and so whole steps.
            unsafe {
                let to = self.panel.add((start + at - 1 + vector) * SIDE);
                T::store_narrow(self.even[vector].interleave(odd), to);
            }
        }
    }
}

impl<D: Dots, T: Tiles<D::Floats>> Method<D, SIDE, 2> for Narrowed<T> {
    #[inline(always)]
    unsafe fn take_rows(job: &Job<'_>, rows: Range<usize>) {
        let (a, zero) = (&job.product.a, D::Floats::splat(0.0));
        T::ready(
            #[inline(always)]
            |_| {
                for at in 0..rows.len().next_multiple_of(HALF) {
                    // A short tile repeats its last row.
                    let from = job.context.floats(a, [(rows.start + at).min(rows.end - 1)]);
                    for slice in 0..job.slices() {
                        let (from, left) =
                            (from.wrapping_add(slice * SIDE), a.shape[1] - slice * SIDE);
                        // SAFETY: the rule makes the row's elements adjacent, and gives the scratch
                        // space room for `row_block` rows, which are whole tiles.
                        unsafe {
                            let high = match left > HALF {
                                true => load_up_to(from.add(HALF), left - HALF),
                                false => zero,
                            };
                            let to = job.slice(1 + at / SIDE, slice).add(at % SIDE * SIDE);
                            T::store_narrow([load_up_to(from, left), high], to);
                        }
                    }
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn take_panel(job: &Job<'_>, panel: &Panel<2>) {
        let (first, even) = (job.slice(0, 0), [D::Floats::splat(0.0); 2]);
        T::ready(
            #[inline(always)]
            // SAFETY: the caller's promise, and the rule gives the scratch space room for a panel.
            |_| unsafe {
                if !job.product.a.shape[1].is_multiple_of(SIDE) {
                    job.slice(0, job.slices() - 1).write_bytes(0, SIDE * SIDE);
                }
                let mut pairs = Pairs { panel: first, even, unit: PhantomData::<T> };
                job.unpack::<D, 2>(&{ *panel }, &mut pairs);
            },
        );
    }

    #[inline(always)]
    unsafe fn sums(
        job: &Job<'_>,
        panel: &Panel<2>,
        rows: Range<usize>,
        tile: usize,
    ) -> [[D::Floats; 2]; SIDE] {
        const { assert!(size_of::<D::Floats>() == 4 * HALF) };
        let mut square = core::mem::MaybeUninit::<[[D::Floats; 2]; SIDE]>::uninit();
        let (slices, [a, b]) = (job.slices(), [1 + tile, 0].map(|strip| job.slice(strip, 0)));
        // The first tiles ask for the next panel's codes, a line of each slice for each bit.
        let (bits, stride) = (job.product.b.bits, job.product.b.codes.strides[0]);
        let next = panel.codes.wrapping_offset(stride).wrapping_add(tile * slices * bits * 64);
        T::ready(
            #[inline(always)]
            // SAFETY: both sides have been readied in whole slices, and the rows in whole halves.
            |unit| unsafe {
                unit.clear();
                for slice in 0..slices {
                    let at = slice * SIDE * SIDE;
                    unit.accumulate(
                        a.add(at),
                        2 * SIDE as isize,
                        b.add(at),
                        [rows.len() > HALF, true],
                    );
                    for line in 0..if tile < 2 { bits } else { 0 } {
                        D::Floats::prefetch(next.wrapping_add((slice * bits + line) * 64).cast());
                    }
                }
                unit.finish(square.as_mut_ptr().cast());
            },
        );
        // SAFETY: `finish` wrote the whole square.
        unsafe { square.assume_init() }
    }
}

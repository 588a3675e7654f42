//! The product on rows as they are: weights become floats.

use core::ops::Range;

use super::unpack::Sink;
use super::{Context, Dots, Job, Method, Panel, STEP, Vector, multiply};
use crate::params::BlockProduct;

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn product<D: Dots, const ROWS: usize, const VECTORS: usize>(
    context: &Context<'_>,
    product: &BlockProduct,
) {
    // SAFETY: the caller's promise.
    unsafe {
        match ROWS {
            1 => multiply::<D, Direct, 1, VECTORS>(context, product),
            _ => multiply::<D, Unpacked, ROWS, VECTORS>(context, product),
        }
    }
}

/// One row takes each weight straight from its code.
struct Direct;

/// A panel is unpacked once for a block of rows.
struct Unpacked;

/// The sums of one row, in two halves so that neither waits for its last term.
struct Sums<V, const VECTORS: usize> {
    row: *const f32,
    /// The elements in whole steps, and the rest with zeros after them.
    whole: usize,
    tail: *const f32,
    step: *const f32,
    halves: [[V; VECTORS]; 2],
}

impl<V: Vector, const VECTORS: usize> Sink<V, VECTORS> for Sums<V, VECTORS> {
    #[inline(always)]
    unsafe fn begin(&mut self, start: usize) {
        self.step = if start < self.whole { self.row.wrapping_add(start) } else { self.tail };
    }

    #[inline(always)]
    unsafe fn take(&mut self, _: usize, at: usize, weights: [V; VECTORS]) {
        // SAFETY: `step` has a whole step, in the row or in its tail.
        let x = V::splat(unsafe { *self.step.add(at) });
        for (sum, weight) in self.halves[at % 2].iter_mut().zip(weights) {
            *sum = x.mul_add(weight, *sum);
        }
    }
}

impl<D: Dots, const VECTORS: usize> Method<D, 1, VECTORS> for Direct {
    #[inline(always)]
    unsafe fn sums(
        job: &Job<'_>,
        panel: &Panel<VECTORS>,
        rows: Range<usize>,
        _: usize,
    ) -> [[D::Floats; VECTORS]; 1] {
        let (a, mut tail) = (&job.product.a, [0.0; STEP]);
        let (row, depth) = (job.context.floats(a, [rows.start]).cast_const(), a.shape[1]);
        let (whole, halves) = (depth - depth % STEP, [[D::Floats::splat(0.0); VECTORS]; 2]);
        if whole < depth {
            // SAFETY: the rule makes the row's elements adjacent, and less than a step is left.
            unsafe { row.add(whole).copy_to_nonoverlapping(tail.as_mut_ptr(), depth - whole) };
        }
        let mut sink = Sums { row, whole, tail: tail.as_ptr(), step: row, halves };
        // SAFETY: the caller's promise.
        unsafe { job.unpack::<D, VECTORS>(panel, &mut sink) };
        let [mut sums, others] = sink.halves;
        for (sum, other) in sums.iter_mut().zip(others) {
            *sum = sum.add(other);
        }
        [sums]
    }
}

/// The scratch space, as `[depth, column]`.
impl<V: Vector, const VECTORS: usize> Sink<V, VECTORS> for *mut f32 {
    #[inline(always)]
    unsafe fn take(&mut self, start: usize, at: usize, weights: [V; VECTORS]) {
        for (vector, weight) in weights.into_iter().enumerate() {
            // SAFETY: the rule gives the scratch space room for a panel of whole blocks.
            unsafe { weight.store(self.add(((start + at) * VECTORS + vector) * V::LANES)) };
        }
    }
}

impl<D: Dots, const ROWS: usize, const VECTORS: usize> Method<D, ROWS, VECTORS> for Unpacked {
    #[inline(always)]
    unsafe fn take_panel(job: &Job<'_>, panel: &Panel<VECTORS>) {
        // SAFETY: the caller's promise.
        unsafe { job.unpack::<D, VECTORS>(panel, &mut { job.scratch }) }
    }

    #[inline(always)]
    unsafe fn sums(
        job: &Job<'_>,
        _: &Panel<VECTORS>,
        rows: Range<usize>,
        _: usize,
    ) -> [[D::Floats; VECTORS]; ROWS] {
        let (a, lanes, zero) = (&job.product.a, D::Floats::LANES, D::Floats::splat(0.0));
        let (mut sums, mut starts) = ([[zero; VECTORS]; ROWS], [job.scratch; ROWS]);
        for (row, start) in starts.iter_mut().enumerate() {
            // A short tile repeats its last row.
            *start = job.context.floats(a, [(rows.start + row).min(rows.end - 1)]);
        }
        for at in 0..a.shape[1] {
            // SAFETY: the rule makes each row's elements adjacent, and the panel is unpacked.
            unsafe {
                let mut weights = [zero; VECTORS];
                for (vector, weight) in weights.iter_mut().enumerate() {
                    *weight = D::Floats::load(job.scratch.add((at * VECTORS + vector) * lanes));
                }
                for (sums, start) in sums.iter_mut().zip(starts) {
                    let x = D::Floats::splat(*start.add(at));
                    for (sum, weight) in sums.iter_mut().zip(weights) {
                        *sum = x.mul_add(weight, *sum);
                    }
                }
            }
        }
        sums
    }
}

//! The part of an epilogue that is applied in registers.

use core::ops::Range;

use super::{Context, Vector, load_up_to, map, store_up_to};
use crate::params::Finish;

/// Writes sums to a dense output.
#[derive(Clone, Copy)]
pub(super) struct Writer<V> {
    pub output: *mut f32,
    /// Null if there is none.
    pub bias: *const f32,
    /// Null if there is none.
    pub residual: *const f32,
    pub low: V,
    pub high: V,
}

impl<V: Vector> Writer<V> {
    #[inline(always)]
    pub fn new(context: &Context<'_>, output: *mut f32, finish: &Finish) -> Self {
        Self {
            output,
            bias: context.pointer(finish.bias.address),
            residual: context.pointer(finish.residual.address),
            low: V::splat(finish.low.get()),
            high: V::splat(finish.high.get()),
        }
    }

    /// The bias of a vector of channels.
    ///
    /// # Safety
    /// The output has that channel.
    #[inline(always)]
    pub unsafe fn bias(&self, channel: usize) -> V {
        // SAFETY: the bias is padded to whole vectors.
        if self.bias.is_null() { V::splat(0.0) } else { unsafe { V::load(self.bias.add(channel)) } }
    }

    /// Adds the residual to a sum that has its bias, clamps it and stores it.
    ///
    /// # Safety
    /// This part writes `lanes` elements of the output from `position`.
    #[inline(always)]
    pub unsafe fn write(&self, mut sum: V, position: usize, lanes: usize) {
        // SAFETY: the residual is laid out like the output.
        unsafe {
            if !self.residual.is_null() {
                sum = sum.add(load_up_to(self.residual.add(position), lanes));
            }
            store_up_to(
                sum.at_least(self.low).at_most(self.high),
                self.output.add(position),
                lanes,
            );
        }
    }
}

/// Runs the rest of the epilogue on some columns of some rows of a dense output.
///
/// # Safety
/// This part has just written those elements.
#[inline(always)]
pub(super) unsafe fn run_program<V: Vector>(
    context: &Context<'_>,
    finish: &Finish,
    rows: Range<usize>,
    columns: Range<usize>,
    width: usize,
) {
    if finish.program.instructions.is_empty() {
        return;
    }
    let joined = if columns.len() == width { rows.len().max(1) } else { 1 };
    for row in rows.step_by(joined) {
        let range = row * width + columns.start..(row + joined - 1) * width + columns.end;
        // SAFETY: the caller's promise.
        unsafe { map::apply::<V>(context, &finish.program, range) }
    }
}

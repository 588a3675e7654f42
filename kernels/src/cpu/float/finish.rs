//! Takes sums through a [`Finish`].

use core::ops::Range;

use super::{Context, Held, Vector, activation, load_up_to, store_up_to};
use crate::params::{Finish, View};

/// Writes sums to the output.
#[derive(Clone, Copy)]
pub(super) struct Writer<'a, V> {
    context: &'a Context<'a>,
    finish: &'a Finish,
    output: *mut f32,
    /// Null if there is none.
    bias: *const f32,
    /// Null if there is none.
    residual: *const f32,
    /// Between rows of the output, and of the residual.
    strides: [isize; 2],
    low: V,
    high: V,
}

impl<'a, V: Vector> Writer<'a, V> {
    #[inline(always)]
    pub fn new(context: &'a Context<'a>, finish: &'a Finish, held: Held) -> Self {
        Self {
            context,
            finish,
            output: held.output(context, finish.output.address),
            bias: context.pointer(finish.bias.address),
            residual: context.pointer(finish.residual.address),
            strides: [finish.output.strides[0], finish.residual.strides[0]],
            low: V::splat(finish.low.get()),
            high: V::splat(finish.high.get()),
        }
    }

    /// The same, with this row as its first. It can no longer [`Self::complete`].
    #[inline(always)]
    pub fn below(mut self, row: usize) -> Self {
        self.output = self.output.wrapping_offset(row as isize * self.strides[0]);
        self.residual = self.residual.wrapping_offset(row as isize * self.strides[1]);
        self
    }

    /// The bias of a vector of columns.
    ///
    /// # Safety
    /// The output has that column.
    #[inline(always)]
    pub unsafe fn bias(&self, column: usize) -> V {
        // SAFETY: `finishes` requires a bias that is a vector longer than a row of the output.
        if self.bias.is_null() { V::splat(0.0) } else { unsafe { V::load(self.bias.add(column)) } }
    }

    /// Adds the residual to a sum that has its bias, clamps it and stores it.
    ///
    /// # Safety
    /// This part writes `lanes` elements of the output from there.
    #[inline(always)]
    pub unsafe fn write(&self, mut sum: V, [row, column]: [usize; 2], lanes: usize) {
        let position = |stride: isize| row as isize * stride + column as isize;
        // SAFETY: by the contract the output has those elements. `finishes` gives the residual the
        // same shape, or else no strides, so that it stays null.
        unsafe {
            if !self.residual.is_null() {
                let residual = self.residual.wrapping_offset(position(self.strides[1]));
                sum = sum.add(load_up_to(residual, lanes));
            }
            let to = self.output.wrapping_offset(position(self.strides[0]));
            store_up_to(sum.at_least(self.low).at_most(self.high), to, lanes);
        }
    }

    /// [`Self::write`] for whole vectors, in the first `count` rows.
    ///
    /// # Safety
    /// The output has a whole vector from `column` in each of those rows, which this part writes.
    #[inline(always)]
    pub unsafe fn write_down<const ROWS: usize>(
        &self,
        mut sums: [V; ROWS],
        count: usize,
        column: usize,
    ) {
        macro_rules! each {
            ($first:expr, $stride:expr, |$sum:ident, $at:ident| $body:expr) => {
                let mut $at = $first.wrapping_add(column);
                for (row, $sum) in sums.iter_mut().enumerate() {
                    if row < count {
                        // SAFETY: by the contract the output has a vector in this row, and
                        // `finishes` gives the residual the same shape.
                        unsafe { $body };
                    }
                    $at =
                        $at.with_addr(
                            V::opaque($at.wrapping_offset($stride).addr() as isize) as usize
                        );
                }
            };
        }
        if !self.residual.is_null() {
            each!(self.residual, self.strides[1], |sum, at| *sum = sum.add(V::load(at)));
        }
        each!(self.output, self.strides[0], |sum, at| sum
            .at_least(self.low)
            .at_most(self.high)
            .store(at));
    }

    /// # Safety
    /// This part has just written that block, and the writer did not come from [`Self::below`].
    #[inline(always)]
    pub unsafe fn complete(&self, rows: Range<usize>, columns: Range<usize>) {
        // SAFETY: by the contract this part wrote the block, and `output` is still at row 0.
        unsafe { complete::<V>(self.context, self.finish, self.output, rows, columns) }
    }
}

/// Asks for all of a small block of the output at once, if there are other parts. They have read
/// those lines, and one write after another would wait for each to be given up.
#[inline(always)]
pub(super) fn claim<V: Vector>(
    context: &Context<'_>,
    output: &View<2>,
    [rows, columns]: &[Range<usize>; 2],
) {
    const LINE: usize = 16;
    const MOST: usize = 8 << 10;
    if context.parts > 1 && rows.len() * columns.len() <= MOST {
        for row in rows.clone() {
            for column in columns.clone().step_by(LINE) {
                V::prefetch_to_write(context.floats(output, [row, column]));
            }
        }
    }
}

/// Runs the activation on a block of the output, which starts at `output`.
///
/// # Safety
/// This part has just written those elements.
#[inline(always)]
pub(super) unsafe fn complete<V: Vector>(
    context: &Context<'_>,
    finish: &Finish,
    output: *mut f32,
    rows: Range<usize>,
    columns: Range<usize>,
) {
    if finish.activation.is_empty() {
        return;
    }
    let stride = finish.output.strides[0] as usize;
    let activation = &context.table.list(finish.activation)[0];
    let slopes = context.floats(&activation.slopes, [columns.start]);
    let block = match columns.len() == stride && slopes.is_null() {
        true => [1, rows.len() * stride, 0],
        false => [rows.len(), columns.len(), stride],
    };
    let first = output.wrapping_add(rows.start * stride + columns.start);
    // SAFETY: by the contract this part wrote the block, whose columns `finishes` makes adjacent.
    // It gives any slopes those columns too.
    unsafe { activation::activate::<V>(activation, slopes, first, block) }
}

//! The rows of a square that the vector unit has yet to finish.

use core::ops::Range;

use super::{Stripe, Sums};
use crate::params::Tiling;

/// Finishes the columns of one panel.
pub(in crate::cpu) trait Sink: Copy {
    /// Whether the factors are codes.
    const CODES: bool;
    /// The rows that are worth finishing at once. With 1, all of it is inlined and keeps its constants
    /// in registers.
    const GRAIN: usize;

    /// The output and the residual, until it has moved on.
    fn stripes(&self) -> [Stripe; 2];
    /// Moves on by so many rows of the output.
    fn skip(&mut self, rows: usize);
    /// # Safety
    /// `sums` has the next `count` rows of the output, at most a grain, which this part writes.
    unsafe fn write(&self, sums: *mut Sums, count: usize);
    /// # Safety
    /// These rows have just been written.
    #[inline(always)]
    unsafe fn complete(&self, _rows: Range<usize>) {}
}

/// A row's place in its line, and the outputs that come before it.
#[inline(always)]
pub(super) fn place(tiling: &Tiling, image: usize, row: usize) -> [usize; 2] {
    let ([height, width], pitch) = (tiling.outputs, tiling.pitch);
    let (line, column) = if row < pitch { (0, row) } else { (row / pitch, row % pitch) };
    [column, (image * height + line) * width + column.min(width)]
}

#[derive(Clone, Copy)]
pub(super) struct Waiting<S> {
    sink: S,
    sums: *mut Sums,
    /// The square's first row of the output, and its end.
    rows: [usize; 2],
    /// The outputs that are left of the square, and of their line.
    left: usize,
    left_in_line: usize,
    /// The outputs in a line, and the rows of sums that are thrown away after it.
    line: [usize; 2],
}

impl<S: Sink> Waiting<S> {
    /// `sums` start at the [`place`] `start`, and go on to row `end` of the output.
    #[inline(always)]
    pub fn new(
        tiling: &Tiling,
        mut sink: S,
        sums: *mut Sums,
        start: [usize; 2],
        end: usize,
    ) -> Self {
        let ([column, row], width, pitch) = (start, tiling.outputs[1], tiling.pitch);
        let (sums, left_in_line) = match column < width {
            true => (sums, width - column),
            false => (sums.wrapping_add(pitch - column), width),
        };
        sink.skip(row);
        Self {
            sink,
            sums,
            rows: [row, end],
            left: end - row,
            left_in_line,
            line: [width, pitch - width],
        }
    }

    /// Finishes `quota` rows, which is at least 1, or all that wait.
    ///
    /// # Safety
    /// The sums are stored, and this part writes those rows.
    #[inline(always)]
    pub unsafe fn finish(&mut self, mut quota: usize) {
        while self.left > 0 {
            let most = self.left.min(self.left_in_line).min(quota);
            let count = if S::GRAIN == 1 { 1 } else { S::GRAIN.min(most) };
            // SAFETY: the sums of a line's outputs follow one another.
            unsafe { self.sink.write(self.sums, count) };
            self.sink.skip(count);
            self.sums = self.sums.wrapping_add(count);
            (self.left, self.left_in_line) = (self.left - count, self.left_in_line - count);
            if self.left_in_line == 0 {
                core::hint::cold_path();
                (self.left_in_line, self.sums) =
                    (self.line[0], self.sums.wrapping_add(self.line[1]));
            }
            quota -= count;
            if quota == 0 {
                break;
            }
        }
    }

    /// # Safety
    /// As for [`Self::finish`].
    #[inline(always)]
    pub unsafe fn complete(mut self) {
        let [first, end] = self.rows;
        // SAFETY: the contract is that of `finish`, after which all the rows are written.
        unsafe {
            self.finish(usize::MAX);
            if first < end {
                self.sink.complete(first..end);
            }
        }
    }
}

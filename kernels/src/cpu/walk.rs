//! Walking a strided tensor in row-major order.

use core::ops::Range;

use crate::params::Axis;

/// Elements that lie evenly along the last axis.
pub(super) struct Stretch {
    /// Elements from the start of the tensor.
    pub position: isize,
    pub stride: isize,
    /// The elements of the walk that came before.
    pub done: usize,
    pub count: usize,
}

/// The stretches that hold a range of a tensor's elements. It has at least two axes.
#[inline(always)]
pub(super) fn walk(axes: &[Axis], range: Range<usize>) -> impl Iterator<Item = Stretch> {
    let (outer, [rows, columns]) = axes.split_last_chunk().expect("there are two axes");
    let mut row = if range.start < columns.size { 0 } else { range.start / columns.size };
    let mut column = range.start - row * columns.size;
    let (mut rows_left, mut row_position, mut done) = (0, 0, 0);
    core::iter::from_fn(move || {
        if done == range.len() {
            return None;
        }
        if rows_left == 0 {
            let (mut plane, within) =
                if row < rows.size { (0, row) } else { (row / rows.size, row % rows.size) };
            (rows_left, row_position) = (rows.size - within, within as isize * rows.stride);
            for axis in outer.iter().rev() {
                row_position += (plane % axis.size) as isize * axis.stride;
                plane /= axis.size;
            }
        }
        let count = (columns.size - column).min(range.len() - done);
        let position = row_position + column as isize * columns.stride;
        let stretch = Stretch { position, stride: columns.stride, done, count };
        (row, column, done, rows_left) = (row + 1, 0, done + count, rows_left - 1);
        row_position += rows.stride;
        Some(stretch)
    })
}

//! Transposes matrices a square of registers at a time.

use super::{Context, Vector, load_up_to, store_up_to};
use crate::cpu::context::{blocks, segments};
use crate::params::Transposition;

/// No vector has more lanes.
const MOST_LANES: usize = 16;

/// # Safety
/// See [`Context`].
#[inline(always)]
pub unsafe fn transpose_copy<V: Vector>(context: &Context<'_>, parameters: &Transposition) {
    let Transposition { from, to } = parameters;
    let [outer, inner, rows, columns] = from.shape;
    let squares = rows.div_ceil(V::LANES);
    for (matrix, squares) in segments(context.share(outer * inner * squares), squares) {
        let index = [matrix / inner, matrix % inner, squares.start * V::LANES];
        let size = [rows.min(squares.end * V::LANES) - index[2], columns];
        let (from, to) = (
            (context.floats(from, index), from.strides[2]),
            (context.floats(to, index), to.strides[3]),
        );
        // SAFETY: `Transposition::check` gives both sides one shape, with adjacent columns in
        // `from` and adjacent rows in `to`. These rows are this part's share.
        unsafe { transpose::<V>(from, to, size, 1.0) }
    }
}

/// Writes each column of a matrix, times `factor`, as a row. Each side is a first row and a stride.
///
/// # Safety
/// `from` has this size, and this part writes its transpose at `to`.
#[inline(always)]
pub(super) unsafe fn transpose<V: Vector>(
    from: (*mut f32, isize),
    to: (*mut f32, isize),
    [rows, columns]: [usize; 2],
    factor: f32,
) {
    V::outline(
        #[inline(always)]
        move || {
            for rows in blocks(0..rows, V::LANES) {
                for columns in blocks(0..columns, V::LANES) {
                    let mut square = [V::splat(0.0); MOST_LANES];
                    let mut row = from
                        .0
                        .wrapping_offset(rows.start as isize * from.1)
                        .wrapping_add(columns.start);
                    for (at, vector) in square.iter_mut().enumerate().take(V::LANES) {
                        // SAFETY: the matrix has these columns. Past its last row, that row is read
                        // again.
                        *vector = unsafe { load_up_to(row, columns.len()) };
                        row = row.wrapping_offset(if at + 1 < rows.len() { from.1 } else { 0 });
                    }
                    for _ in 0..V::LANES.ilog2() {
                        square = shuffled(square);
                    }
                    let mut row =
                        to.0.wrapping_offset(columns.start as isize * to.1)
                            .wrapping_add(rows.start);
                    for (at, vector) in square.into_iter().enumerate().take(V::LANES) {
                        if at < columns.len() {
                            let vector =
                                if factor == 1.0 { vector } else { vector.mul(V::splat(factor)) };
                            // SAFETY: the transpose has a row of `rows` for each of these columns.
                            unsafe { store_up_to(vector, row, rows.len()) };
                            row = row.wrapping_offset(to.1);
                        }
                    }
                }
            }
        },
    );
}

/// A perfect shuffle of all the elements, which rotates the bits of each one's position by one.
#[inline(always)]
fn shuffled<V: Vector>(square: [V; MOST_LANES]) -> [V; MOST_LANES] {
    let mut result = square;
    for at in 0..V::LANES / 2 {
        [result[2 * at], result[2 * at + 1]] = square[at].interleave(square[at + V::LANES / 2]);
    }
    result
}

//! A few rows times a matrix that is read once, where it lies.

use super::halves::Weight;
use super::{Vector, each_vector, load_up_to};
use crate::cpu::context::blocks;

/// The rows of the matrix that stay in the nearest cache while each row on the left takes its turn.
const TILE: usize = 32;
const LINE_BYTES: usize = 64;

/// `c = a b`, where `a` and `c` are a first row and a stride, and the rows of `c` have whole vectors.
#[derive(Clone, Copy)]
pub(super) struct Product<W> {
    pub a: (*const f32, usize),
    pub b: *const W,
    /// Along the depth and along the columns of `b`. One is 1, unless its size is.
    pub strides: [isize; 2],
    pub c: (*mut f32, usize),
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
}

impl<W: Weight> Product<W> {
    /// # Safety
    /// The pointers hold what it describes, and this part writes `c`.
    #[inline(never)]
    pub unsafe fn multiply<V: Vector>(&self) {
        let product = *self;
        V::outline(
            // SAFETY: by the contract, the chosen axis has adjacent elements.
            #[inline(always)]
            move || unsafe {
                match product.strides[1] == 1 || product.columns == 1 {
                    true => product.by_rows::<V>(),
                    false => product.by_columns::<V>(),
                }
            },
        );
    }

    #[inline(always)]
    fn element(&self, depth: usize, column: usize) -> *const W {
        self.b.wrapping_offset(depth as isize * self.strides[0] + column as isize * self.strides[1])
    }

    /// Asks for `count` adjacent elements, which need not exist.
    #[inline(always)]
    fn fetch<V: Vector>(start: *const W, count: usize) {
        for at in (0..count).step_by(LINE_BYTES / size_of::<W>()) {
            V::prefetch_near(start.wrapping_add(at).cast());
        }
    }

    /// Each element of `c` is the sum of a vector. A vector of columns is summed together.
    ///
    /// # Safety
    /// As for [`Self::multiply`], with adjacent elements along the depth.
    #[inline(always)]
    unsafe fn by_columns<V: Vector>(&self) {
        for columns in blocks(0..self.columns, V::LANES) {
            // Past the last column, that one is read again.
            let last = columns.end - 1;
            let starts: [_; 16] =
                core::array::from_fn(|at| self.element(0, last.min(columns.start + at)));
            for at in columns.start + TILE..self.columns.min(columns.end + TILE) {
                Self::fetch::<V>(self.element(0, at), self.depth);
            }
            for row in 0..self.rows {
                let mut sums = [V::splat(0.0); 16];
                // SAFETY: the row of `a` and each column have `depth` elements, and the row of `c`
                // has a whole vector from each multiple of `LANES`.
                unsafe {
                    let a = self.a.0.add(row * self.a.1);
                    each_vector!(self.depth, |at, lanes| {
                        let left: V = load_up_to(a.add(at), lanes);
                        for column in 0..V::LANES {
                            let right: V = W::load_up_to(starts[column].add(at), lanes);
                            sums[column] = left.mul_add(right, sums[column]);
                        }
                    });
                    totals(sums).store(self.c.0.add(row * self.c.1 + columns.start));
                }
            }
        }
    }

    /// Each row of `c` is a weighed sum of the rows of `b`.
    ///
    /// # Safety
    /// As for [`Self::multiply`], with adjacent columns.
    #[inline(always)]
    unsafe fn by_rows<V: Vector>(&self) {
        // SAFETY: the blocks cover the rows, the depth and the columns, and no more.
        unsafe {
            for row in 0..self.rows {
                self.c
                    .0
                    .add(row * self.c.1)
                    .write_bytes(0, self.columns.next_multiple_of(V::LANES));
            }
            for depth in blocks(0..self.depth, TILE) {
                for rows in blocks(0..self.rows, 4) {
                    let place = [rows.start, depth.start, depth.end];
                    match rows.len() {
                        1 => self.add_rows::<V, 1, 4>(place),
                        2 => self.add_rows::<V, 2, 4>(place),
                        3 => self.add_rows::<V, 3, 2>(place),
                        _ => self.add_rows::<V, 4, 2>(place),
                    }
                }
            }
        }
    }

    /// # Safety
    /// `place` is the first of `ROWS` rows that exist, and a range of the depth.
    #[inline(always)]
    unsafe fn add_rows<V: Vector, const ROWS: usize, const VECTORS: usize>(
        &self,
        place: [usize; 3],
    ) {
        let whole = self.columns - self.columns % (VECTORS * V::LANES);
        // SAFETY: each tile starts at a multiple of `LANES`, and has the lanes that it is told.
        unsafe {
            for column in (0..whole).step_by(VECTORS * V::LANES) {
                self.add_tile::<V, ROWS, VECTORS>(place, column, V::LANES);
            }
            for columns in blocks(whole..self.columns, V::LANES) {
                self.add_tile::<V, ROWS, 1>(place, columns.start, columns.len());
            }
        }
    }

    /// # Safety
    /// As for [`Self::add_rows`], and `b` has `VECTORS` vectors of `lanes` from this column.
    #[inline(always)]
    unsafe fn add_tile<V: Vector, const ROWS: usize, const VECTORS: usize>(
        &self,
        [row, start, end]: [usize; 3],
        column: usize,
        lanes: usize,
    ) {
        let mut sums = [[V::splat(0.0); VECTORS]; ROWS];
        // SAFETY: by the contract, each of these elements exists.
        unsafe {
            for depth in start..end {
                if row == 0 {
                    Self::fetch::<V>(self.element(depth + TILE, column), VECTORS * V::LANES);
                }
                let mut right = [V::splat(0.0); VECTORS];
                for (at, right) in right.iter_mut().enumerate() {
                    *right = W::load_up_to(self.element(depth, column).add(at * V::LANES), lanes);
                }
                for (at, sums) in sums.iter_mut().enumerate() {
                    let left = V::splat(*self.a.0.add((row + at) * self.a.1 + depth));
                    for (sum, right) in sums.iter_mut().zip(right) {
                        *sum = left.mul_add(right, *sum);
                    }
                }
            }
            for (at, sums) in sums.into_iter().enumerate() {
                for (vector, sum) in sums.into_iter().enumerate() {
                    let to = self.c.0.add((row + at) * self.c.1 + column + vector * V::LANES);
                    V::load(to).add(sum).store(to);
                }
            }
        }
    }
}

/// The sum of each of the first `LANES` vectors, in its lane.
#[inline(always)]
fn totals<V: Vector>(mut sums: [V; 16]) -> V {
    for round in 1..=V::LANES.ilog2() {
        let half = V::LANES >> round;
        for at in 0..half {
            let [low, high] = sums[at].interleave(sums[at + half]);
            sums[at] = low.add(high);
        }
    }
    sums[0]
}

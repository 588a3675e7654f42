//! Products of `bf16` on a matrix unit.
//!
//! A block's rows are first narrowed to `bf16`, which also gathers a convolution's windows. The
//! vector unit finishes each square of sums while the matrix unit works on the next.

use core::mem::MaybeUninit;

use half::bf16;

use super::tile::{Left, Panel};
use super::{Vector, load_up_to, store_up_to};
use crate::cpu::context::blocks;
use crate::params::MATRIX_SIDE as SIDE;

/// The side of one tile, of which a square has up to two by two.
const HALF: usize = SIDE / 2;

/// A matrix unit, beside a vector of [`HALF`] lanes.
pub(in crate::cpu) trait Tiles<V> {
    /// Runs `body` as [`Vector::outline`] does, with the unit ready.
    fn ready(body: impl FnOnce(&mut Self));
    /// # Safety
    /// `to` has room for both vectors.
    unsafe fn store_narrow(vectors: [V; 2], to: *mut bf16);
    fn clear(&mut self);
    /// Adds the products along [`SIDE`] of the depth, in the lower and the right tiles if asked to.
    ///
    /// # Safety
    /// `a` has those rows, `stride` bytes apart, and `b` has that depth of a panel.
    unsafe fn accumulate(
        &mut self,
        a: *const bf16,
        stride: isize,
        b: *const bf16,
        lower_and_right: [bool; 2],
    );
    /// # Safety
    /// `to` has room for a square.
    unsafe fn finish(&mut self, to: *mut f32);
}

/// The functions for one unit. Only a step that passes them links them.
#[derive(Clone, Copy)]
pub(super) struct Unit {
    pub narrow: unsafe fn(Left<'_>, usize, (*mut bf16, isize)),
    pub multiply: unsafe fn(&mut Panel<'_>),
}

impl Unit {
    #[inline(always)]
    pub fn of<V: Vector, T: Tiles<V>>() -> Self {
        Self { narrow: narrow::<V, T>, multiply: multiply::<V, T> }
    }
}

/// Writes `count` rows, each followed by [`SIDE`] zeros.
///
/// # Safety
/// `left` has those rows, and each row from `row` has room for its runs and the zeros.
unsafe fn narrow<V: Vector, T: Tiles<V>>(
    mut left: Left<'_>,
    count: usize,
    (mut row, stride): (*mut bf16, isize),
) {
    T::ready(
        #[inline(always)]
        |_| {
            let (length, zero) = (left.run_length, V::splat(0.0));
            for _ in 0..count {
                let ([first], mut to) = (left.take(), row);
                // SAFETY: `left` has the runs by the contract. A store overruns by less than
                // `SIDE`, into what is written next or the room for the zeros.
                unsafe {
                    for &run in left.runs {
                        let (from, mut at) = (first.wrapping_offset(run), 0);
                        while at + HALF < length {
                            let high = load_up_to(from.add(at + HALF), length - at - HALF);
                            T::store_narrow([V::load(from.add(at)), high], to.add(at));
                            at += SIDE;
                        }
                        if at < length {
                            T::store_narrow(
                                [load_up_to(from.add(at), length - at), zero],
                                to.add(at),
                            );
                        }
                        to = to.add(length);
                    }
                    T::store_narrow([zero; 2], to);
                }
                row = row.wrapping_offset(stride);
            }
        },
    );
}

#[repr(align(64))]
struct Square([MaybeUninit<f32>; SIDE * SIDE]);

/// The panel's `a` is a matrix from [`narrow`], and its `b` has [`SIDE`] pairs in each row. Their
/// strides and their depth count pairs.
///
/// # Safety
/// As for [`super::tile::multiply`], and `a` can be read in whole tiles.
unsafe fn multiply<V: Vector, T: Tiles<V>>(panel: &mut Panel<'_>) {
    T::ready(
        #[inline(always)]
        |tiles| {
            let Panel { a, rows, columns, mut next, .. } = *panel;
            let (slices, lines) = (a.run_length / HALF, SIDE.div_ceil(rows.div_ceil(SIDE)));
            let mut square = Square([MaybeUninit::uninit(); _]);
            let (sums, mut waiting) = (square.0.as_mut_ptr().cast(), 0);
            // SAFETY: by the contract `a` and `b` are whole tiles. `finish` fills `square` before
            // `write` reads any of its rows.
            unsafe {
                for rows in blocks(0..rows, SIDE) {
                    let first = a.row.offset(rows.start as isize * a.row_stride);
                    tiles.clear();
                    for slice in 0..slices {
                        let (rows_at, b) =
                            (first.add(slice * HALF), panel.b.add(slice * HALF * SIDE));
                        tiles.accumulate(
                            rows_at.cast(),
                            4 * a.row_stride,
                            b.cast(),
                            [rows.len() > HALF, columns > HALF],
                        );
                        for _ in 0..lines {
                            V::prefetch(next);
                            next = next.wrapping_add(HALF);
                        }
                    }
                    write::<V>(panel, sums, waiting);
                    tiles.finish(sums);
                    waiting = rows.len();
                }
                write::<V>(panel, sums, waiting);
            }
        },
    );
}

/// Finishes the first `count` rows of a square, and moves the panel past them.
///
/// # Safety
/// The panel has those rows left, and `sums` has them, [`SIDE`] apart.
#[inline(always)]
unsafe fn write<V: Vector>(panel: &mut Panel<'_>, sums: *const f32, count: usize) {
    let Panel { c, addend, columns, bias, .. } = *panel;
    let (low, high) = panel.bounds.unwrap_or((f32::NEG_INFINITY, f32::INFINITY));
    for column in (0..columns).step_by(HALF) {
        let (mut to, mut extra) = (c.0.wrapping_add(column), addend.0.wrapping_add(column));
        // SAFETY: by the contract `c` and the addend have `count` rows of `columns`, and the bias
        // whole vectors. A panel for the unit is no wider than a square.
        unsafe {
            let bias = if bias.is_null() { V::splat(0.0) } else { V::load(bias.add(column)) };
            for row in 0..count {
                let mut sum = V::load(sums.add(row * SIDE + column)).add(bias);
                if !addend.0.is_null() {
                    V::prefetch(extra.wrapping_offset(2 * SIDE as isize * addend.1));
                    sum = sum.add(load_up_to(extra, columns - column));
                }
                V::prefetch_to_write(to.wrapping_offset(2 * SIDE as isize * c.1));
                store_up_to(
                    sum.at_least(V::splat(low)).at_most(V::splat(high)),
                    to,
                    columns - column,
                );
                (to, extra) = (to.wrapping_offset(c.1), extra.wrapping_offset(addend.1));
            }
        }
    }
    panel.c.0 = c.0.wrapping_offset(count as isize * c.1);
    panel.addend.0 = addend.0.wrapping_offset(count as isize * addend.1);
}

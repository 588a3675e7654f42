//! The microkernel: some rows times one packed panel, a register tile at a time.

use core::ptr::null;

use super::{Vector, load_up_to, store_up_to};
use crate::cpu::context::blocks;
use crate::targets::sets::STRIP;

const LINE_BYTES: usize = 64;
/// How far a tile that reads each weight only once fetches ahead of itself.
const STREAM_BYTES: usize = 4096;

/// The left side of a product. Its rows are evenly spaced within lines, as an image's windows are,
/// and each is made of equally long runs.
#[derive(Clone, Copy)]
pub(super) struct Left<'a> {
    pub row: *const f32,
    pub row_stride: isize,
    /// The rows up to the end of this line, and those in each later line.
    pub rows_in_line: [usize; 2],
    /// What the stride from a line's last row has beyond `row_stride`.
    pub line_skip: isize,
    /// Where each run starts in a row.
    pub runs: &'a [isize],
    pub run_length: usize,
}

impl Left<'_> {
    #[inline(always)]
    pub fn matrix(row: *const f32, row_stride: isize, depth: usize) -> Self {
        let rows_in_line = [usize::MAX; 2];
        Self { row, row_stride, rows_in_line, line_skip: 0, runs: &[0], run_length: depth }
    }

    #[inline(always)]
    pub fn take<const ROWS: usize>(&mut self) -> [*const f32; ROWS] {
        let (mut rows, [mut left, width]) = ([self.row; ROWS], self.rows_in_line);
        // Most tiles lie within one line, and a short depth does not hide the work of those that do not.
        if left > ROWS {
            for row in &mut rows {
                (*row, self.row) = (self.row, self.row.wrapping_offset(self.row_stride));
            }
            self.rows_in_line[0] = left - ROWS;
            return rows;
        }
        for row in &mut rows {
            *row = self.row;
            let (rest, skip) = if left == 1 { (width, self.line_skip) } else { (left - 1, 0) };
            (self.row, left) = (self.row.wrapping_offset(self.row_stride + skip), rest);
        }
        self.rows_in_line[0] = left;
        rows
    }
}

/// `c = clamp(bias + a b + addend)`, where the rows of `b` are `columns` rounded up to vectors.
#[derive(Clone, Copy)]
pub(super) struct Panel<'a> {
    pub a: Left<'a>,
    pub b: *const f32,
    /// From one row of `b` to the next, if they have gaps or [`row_length`] makes them longer. Or 0.
    pub b_stride: usize,
    pub c: (*mut f32, isize),
    pub rows: usize,
    pub columns: usize,
    /// Null, or as wide as `b`.
    pub bias: *const f32,
    /// Null, or as large as `c`, which it may be.
    pub addend: (*const f32, isize),
    pub bounds: Option<(f32, f32)>,
    /// The panel that comes next, which is fetched during this one.
    pub next: *const f32,
}

impl<'a> Panel<'a> {
    /// `c = a b`, with nothing else.
    #[inline(always)]
    pub fn plain(
        a: Left<'a>,
        b: *const f32,
        c: (*mut f32, isize),
        [rows, columns]: [usize; 2],
    ) -> Self {
        let (bias, addend) = (null(), (null(), 0));
        Self { a, b, b_stride: 0, c, rows, columns, bias, addend, bounds: None, next: b }
    }
}

/// The stored length of the rows that hold `columns`, among panels of this width.
#[inline(always)]
pub(super) fn row_length<V: Vector>(columns: usize, width: usize) -> usize {
    match V::READS_STRIPS && width > V::TILES.len() * V::LANES {
        true => columns.next_multiple_of(STRIP * V::LANES),
        false => columns.next_multiple_of(V::LANES),
    }
}

/// # Safety
/// The panel's pointers hold what it describes, and this part writes `c`. Unless the set reads
/// strips, it is no wider than [`Vector::TILES`] allows and its rows have no gaps.
#[inline(never)]
pub(super) unsafe fn multiply<V: Vector>(panel: &mut Panel<'_>) {
    panel.b_stride = panel.b_stride.max(panel.columns.next_multiple_of(V::LANES));
    if !V::READS_STRIPS || panel.columns <= V::TILES.len() * V::LANES {
        // SAFETY: the contract is the same.
        return unsafe { multiply_strip::<V>(panel) };
    }
    for columns in blocks(0..panel.columns, STRIP * V::LANES) {
        let from = |matrix: *const f32| {
            matrix.wrapping_add(if matrix.is_null() { 0 } else { columns.start })
        };
        let mut strip = Panel {
            b: from(panel.b),
            c: (panel.c.0.wrapping_add(columns.start), panel.c.1),
            columns: columns.len(),
            bias: from(panel.bias),
            addend: (from(panel.addend.0), panel.addend.1),
            ..*panel
        };
        // SAFETY: these are some columns of all that the contract gives.
        unsafe { multiply_strip::<V>(&mut strip) };
        panel.next = strip.next;
    }
}

/// Divides the rows into tiles whose heights differ by at most one, so that none is wastefully short.
///
/// # Safety
/// As for [`multiply`], and the panel is no wider than [`Vector::TILES`] allows.
#[inline(never)]
unsafe fn multiply_strip<V: Vector>(panel: &mut Panel<'_>) {
    let vectors = panel.columns.div_ceil(V::LANES);
    // Narrow division is several times as fast on older processors.
    let (rows, most) = (panel.rows as u32, V::TILES[vectors - 1] as u32);
    let count = rows.div_ceil(most);
    let fetch = ((V::UNROLL * vectors * size_of::<V>()) as u32).div_ceil(count) as usize;
    if count == 1 && panel.b_stride == vectors * V::LANES {
        panel.next = panel.b.wrapping_byte_add(STREAM_BYTES);
    }
    let (height, tall) = (rows / count, rows % count);
    for (height, count) in [(height + 1, tall), (height, count - tall)] {
        macro_rules! shapes {
            ($($vectors:literal: $($rows:literal)*;)*) => {
                match (vectors, height) {
                    _ if count == 0 => {}
                    $($(($vectors, $rows) if const { exists::<V>($rows, $vectors) } => {
                        // SAFETY: the tiles of both heights add up to the panel's rows, and
                        // `vectors` is its width.
                        unsafe { tiles::<V, $rows, $vectors>(panel, count, fetch) }
                    })*)*
                    _ => {}
                }
            };
        }
        shapes!(1: 1 2 3 4 5 6 7 8; 2: 1 2 3 4 5 6 7 8; 3: 1 2 3 4 5 6 7 8; 4: 1 2 3 4 5 6;);
    }
}

const fn exists<V: Vector>(rows: usize, vectors: usize) -> bool {
    vectors <= V::TILES.len() && rows <= V::TILES[vectors - 1]
}

/// Computes `count` tiles, and moves the panel past them. Each pass of the inner loop moves `fetch`
/// bytes through the next panel.
///
/// # Safety
/// As for [`multiply`]. The panel is `VECTORS` wide, and has `count` times `ROWS` rows left.
#[inline(always)]
unsafe fn tiles<V: Vector, const ROWS: usize, const VECTORS: usize>(
    panel: &mut Panel<'_>,
    count: u32,
    fetch: usize,
) {
    V::outline(
        #[inline(always)]
        move || {
            for _ in 0..count {
                // SAFETY: by the contract the panel has the rows of another tile.
                unsafe {
                    let sums = accumulate::<V, ROWS, VECTORS>(panel, fetch);
                    write(panel, sums);
                }
            }
        },
    );
}

/// # Safety
/// As for [`tiles`], with one tile.
#[inline(always)]
unsafe fn accumulate<V: Vector, const ROWS: usize, const VECTORS: usize>(
    panel: &mut Panel<'_>,
    fetch: usize,
) -> [[V; VECTORS]; ROWS] {
    let row_bytes = VECTORS * size_of::<V>();
    let width = if V::READS_STRIPS { panel.b_stride } else { VECTORS * V::LANES };
    let (rows, mut b, mut next) = (panel.a.take::<ROWS>(), panel.b, panel.next);
    let (mut c, mut addend) = (panel.c.0, panel.addend.0);
    for _ in 0..ROWS {
        (0..row_bytes)
            .step_by(LINE_BYTES)
            .for_each(|at| V::prefetch_to_write(c.wrapping_byte_add(at)));
        c = c.wrapping_offset(panel.c.1);
    }
    if !addend.is_null() && addend != panel.c.0 {
        for _ in 0..ROWS {
            (0..row_bytes)
                .step_by(LINE_BYTES)
                .for_each(|at| V::prefetch(addend.wrapping_byte_add(at)));
            addend = addend.wrapping_offset(panel.addend.1);
        }
    }
    // A short tile may be the only one. Two tall ones fetch a whole panel between them.
    let lines = (V::UNROLL * row_bytes).div_ceil(LINE_BYTES * if ROWS > 3 { 2 } else { 1 });
    let length = panel.a.run_length as isize;
    // SAFETY: by the contract the bias has `VECTORS`, each row its runs, and `b` a row of `VECTORS`
    // for each element of those runs.
    unsafe {
        let bias = if panel.bias.is_null() { [V::splat(0.0); VECTORS] } else { load(panel.bias) };
        let mut sums = [bias; ROWS];
        for &run in panel.a.runs {
            let (mut at, end) = (run, run + length);
            while at <= end - V::UNROLL as isize {
                for line in 0..lines {
                    V::prefetch(next.wrapping_byte_add(line * LINE_BYTES));
                }
                V::add_products(&mut sums, (&rows, at), (b, width), V::UNROLL);
                (at, b) = (V::opaque(at + V::UNROLL as isize), b.wrapping_add(V::UNROLL * width));
                next = next.wrapping_byte_add(fetch);
            }
            while V::UNROLL > 1 && at < end {
                V::add_products(&mut sums, (&rows, at), (b, width), 1);
                (at, b) = (V::opaque(at + 1), b.wrapping_add(width));
            }
        }
        panel.next = next;
        sums
    }
}

/// # Safety
/// `from` holds that many vectors.
#[inline(always)]
unsafe fn load<V: Vector, const VECTORS: usize>(from: *const f32) -> [V; VECTORS] {
    let mut vectors = [V::splat(0.0); VECTORS];
    for (at, vector) in vectors.iter_mut().enumerate() {
        // SAFETY: `at` is less than `VECTORS`, which `from` holds by the contract.
        *vector = unsafe { V::load(from.add(at * V::LANES)) };
    }
    vectors
}

/// # Safety
/// As for [`tiles`], with one tile.
#[inline(always)]
unsafe fn write<V: Vector, const ROWS: usize, const VECTORS: usize>(
    panel: &mut Panel<'_>,
    mut sums: [[V; VECTORS]; ROWS],
) {
    let last = panel.columns - (VECTORS - 1) * V::LANES;
    // Visits each sum with its address in a matrix, and moves that matrix past the tile.
    macro_rules! each {
        ($matrix:expr, |$sum:ident, $at:ident, $lanes:ident| $body:expr) => {
            let (mut row, stride) = $matrix;
            for sums in &mut sums {
                for (vector, $sum) in sums.iter_mut().enumerate() {
                    let $lanes = if vector + 1 < VECTORS { V::LANES } else { last };
                    let $at = row.wrapping_add(vector * V::LANES);
                    // SAFETY: `c` and the addend have `ROWS` more rows, and `lanes` ends at
                    // `columns`.
                    unsafe { $body };
                }
                row = row.wrapping_offset(stride);
            }
            $matrix.0 = row;
        };
    }
    if !panel.addend.0.is_null() {
        each!(panel.addend, |sum, at, lanes| *sum = sum.add(load_up_to(at, lanes)));
    }
    if let Some((low, high)) = panel.bounds {
        for sum in sums.as_flattened_mut() {
            *sum = sum.at_least(V::splat(low));
        }
        if high != f32::INFINITY {
            for sum in sums.as_flattened_mut() {
                *sum = sum.at_most(V::splat(high));
            }
        }
    }
    each!(panel.c, |sum, at, lanes| store_up_to(*sum, at, lanes));
}

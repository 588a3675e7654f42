//! The microkernel: some rows times one packed panel, a register tile at a time.

use core::ptr::null;

use super::{Vector, load_up_to, store_up_to};

/// `c = clamp(bias + a b + addend)`, where `b` is `depth` rows of one panel.
#[derive(Clone, Copy)]
pub(super) struct Panel {
    pub a: *const f32,
    pub a_stride: isize,
    pub b: *const f32,
    pub depth: usize,
    pub c: *mut f32,
    pub c_stride: usize,
    /// The columns of `c` that exist. Any beyond the panel's width are left alone.
    pub columns: usize,
    /// Null, or as wide as the panel.
    pub bias: *const f32,
    /// Null, or laid out like `c`, which it may be.
    pub addend: *const f32,
    pub bounds: Option<(f32, f32)>,
    /// The panel that comes next, which is fetched during this one.
    pub next: *const f32,
}

impl Panel {
    /// `c = a b`, with nothing else.
    #[inline(always)]
    pub fn plain(
        a: (*const f32, isize),
        b: *const f32,
        depth: usize,
        c: (*mut f32, usize),
    ) -> Self {
        let ((a, a_stride), (c, c_stride)) = (a, c);
        let (bias, addend, bounds, columns) = (null(), null(), None, usize::MAX);
        Self { a, a_stride, b, depth, c, c_stride, columns, bias, addend, bounds, next: b }
    }
}

/// Rows divided into tiles whose heights differ by at most one, so that none is wastefully short.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    height: usize,
    /// The number of tiles that are one row higher.
    tall: usize,
    short: usize,
    /// The bytes of the next panel to fetch in each pass of the inner loop.
    fetch: usize,
}

/// Steps along the depth in one pass of the inner loop.
const UNROLL: usize = 4;
const LINE_BYTES: usize = 64;
const STREAM_BYTES: usize = 4096;

impl Rows {
    #[inline(always)]
    pub fn new<V: Vector, const ROWS: usize, const VECTORS: usize>(count: usize) -> Self {
        let tiles = count.div_ceil(ROWS);
        let pass_bytes = UNROLL * VECTORS * size_of::<V>();
        if tiles == 1 {
            return Self { height: count, tall: 0, short: 1, fetch: pass_bytes };
        }
        let (height, tall) = (count / tiles, count % tiles);
        Self { height, tall, short: tiles - tall, fetch: pass_bytes.div_ceil(tiles) }
    }
}

/// # Safety
/// The panel's pointers hold what it describes for these rows, and this part writes them of `c`.
#[inline(always)]
pub(super) unsafe fn multiply<V: Vector, const ROWS: usize, const VECTORS: usize>(
    mut panel: Panel,
    rows: Rows,
) {
    if rows.tall + rows.short == 1 {
        // A lone tile reads each weight once, so it only needs to stay a little ahead of itself.
        panel.next = panel.b.wrapping_byte_add(STREAM_BYTES);
    }
    for (height, count) in [(rows.height + 1, rows.tall), (rows.height, rows.short)] {
        macro_rules! heights {
            ($($height:literal)*) => {$(
                if const { $height <= ROWS } && height == $height && count > 0 {
                    // SAFETY: the caller's promise.
                    unsafe { tiles::<V, $height, VECTORS>(&mut panel, count, rows.fetch) }
                }
            )*};
        }
        heights!(1 2 3 4 5 6 7 8);
    }
}

/// Computes `count` tiles, and moves the panel past them.
///
/// # Safety
/// As for [`multiply`].
#[inline(always)]
unsafe fn tiles<V: Vector, const ROWS: usize, const VECTORS: usize>(
    panel: &mut Panel,
    count: usize,
    fetch: usize,
) {
    V::outline(
        #[inline(always)]
        move || {
            for _ in 0..count {
                // SAFETY: the caller's promise.
                unsafe { write(panel, accumulate::<V, ROWS, VECTORS>(panel, fetch)) };
                panel.a = panel.a.wrapping_offset(ROWS as isize * panel.a_stride);
                panel.c = panel.c.wrapping_add(ROWS * panel.c_stride);
                if !panel.addend.is_null() {
                    panel.addend = panel.addend.wrapping_add(ROWS * panel.c_stride);
                }
                panel.next = panel.next.wrapping_byte_add(panel.depth / UNROLL * fetch);
            }
        },
    );
}

/// # Safety
/// As for [`multiply`].
#[inline(always)]
unsafe fn accumulate<V: Vector, const ROWS: usize, const VECTORS: usize>(
    panel: &Panel,
    fetch: usize,
) -> [[V; VECTORS]; ROWS] {
    let (width, lines) = (VECTORS * V::LANES, (VECTORS * size_of::<V>()).div_ceil(LINE_BYTES));
    let (mut a, mut b, mut next) = (panel.a, panel.b, panel.next);
    // SAFETY: the caller's promise.
    unsafe {
        let bias = if panel.bias.is_null() { [V::splat(0.0); VECTORS] } else { load(panel.bias) };
        let mut sums = [bias; ROWS];
        let soon = if panel.addend.is_null() { panel.c } else { panel.addend };
        for row in 0..ROWS {
            for line in 0..lines {
                V::prefetch(
                    soon.wrapping_add(row * panel.c_stride).wrapping_byte_add(line * LINE_BYTES),
                );
            }
        }
        for _ in 0..panel.depth / UNROLL {
            // Enough that two tiles fetch a whole panel between them.
            for line in 0..lines * if ROWS > 2 { 2 } else { 1 } {
                V::prefetch(next.wrapping_byte_add(line * LINE_BYTES));
            }
            for at in 0..UNROLL {
                step(&mut sums, a.add(at), panel.a_stride, b.add(at * width));
            }
            (a, b) = (a.add(UNROLL), b.add(UNROLL * width));
            next = next.wrapping_byte_add(fetch);
        }
        for at in 0..panel.depth % UNROLL {
            step(&mut sums, a.add(at), panel.a_stride, b.add(at * width));
        }
        sums
    }
}

/// # Safety
/// `from` holds that many vectors.
#[inline(always)]
unsafe fn load<V: Vector, const VECTORS: usize>(from: *const f32) -> [V; VECTORS] {
    let mut vectors = [V::splat(0.0); VECTORS];
    for (at, vector) in vectors.iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        *vector = unsafe { V::load(from.add(at * V::LANES)) };
    }
    vectors
}

/// Adds the outer product of a column of `a` and a row of `b`.
///
/// # Safety
/// Both are as long as the tile.
#[inline(always)]
unsafe fn step<V: Vector, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    a: *const f32,
    a_stride: isize,
    b: *const f32,
) {
    // SAFETY: the caller's promise.
    let b: [V; VECTORS] = unsafe { load(b) };
    for (row, sums) in sums.iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        let a = V::splat(unsafe { *a.offset(row as isize * a_stride) });
        for vector in 0..VECTORS {
            sums[vector] = a.mul_add(b[vector], sums[vector]);
        }
    }
}

/// # Safety
/// As for [`multiply`].
#[inline(always)]
unsafe fn write<V: Vector, const ROWS: usize, const VECTORS: usize>(
    panel: &Panel,
    mut sums: [[V; VECTORS]; ROWS],
) {
    let Panel { c, c_stride, addend, .. } = *panel;
    macro_rules! each {
        (|$sum:ident, $position:pat_param| $body:expr) => {
            for (row, sums) in sums.iter_mut().enumerate() {
                for (vector, $sum) in sums.iter_mut().enumerate() {
                    let $position = row * c_stride + vector * V::LANES;
                    $body;
                }
            }
        };
    }
    // SAFETY: the caller's promise.
    unsafe {
        if panel.columns < VECTORS * V::LANES {
            // The copy lets the sums themselves stay in registers.
            let spilled = sums;
            return write_narrow(panel, spilled.as_flattened(), VECTORS);
        }
        if !addend.is_null() {
            each!(|sum, position| *sum = sum.add(V::load(addend.add(position))));
        }
        if let Some((low, high)) = panel.bounds {
            each!(|sum, _| *sum = sum.at_least(V::splat(low)).at_most(V::splat(high)));
        }
        each!(|sum, position| sum.store(c.add(position)));
    }
}

/// [`write`] for the last panel, which has columns to spare.
///
/// # Safety
/// As for [`multiply`].
#[inline(always)]
unsafe fn write_narrow<V: Vector>(panel: &Panel, sums: &[V], vectors: usize) {
    V::outline(
        #[inline(always)]
        move || {
            let (low, high) = panel.bounds.unwrap_or((f32::NEG_INFINITY, f32::INFINITY));
            for (row, sums) in sums.chunks(vectors).enumerate() {
                for (column, &(mut sum)) in (0..panel.columns).step_by(V::LANES).zip(sums) {
                    let (position, lanes) = (row * panel.c_stride + column, panel.columns - column);
                    // SAFETY: the caller's promise.
                    unsafe {
                        if !panel.addend.is_null() {
                            sum = sum.add(load_up_to(panel.addend.add(position), lanes));
                        }
                        let sum = sum.at_least(V::splat(low)).at_most(V::splat(high));
                        store_up_to(sum, panel.c.add(position), lanes);
                    }
                }
            }
        },
    );
}

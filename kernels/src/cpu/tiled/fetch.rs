//! Asks for weights, rows and outputs before a product needs them.

use core::ops::Range;

use super::{Context, Vector};
use crate::params::View;

const LINE: usize = 64;
/// One core fetches from this many pages at once a fifth faster than from one.
const STRANDS: usize = 8;

/// Bytes that are fetched a few lines at a time.
pub(super) struct Stream {
    first: *const u8,
    /// The bytes of each strand.
    length: usize,
    /// The lines so far, which take the strands in turn.
    done: usize,
}

impl Stream {
    pub const EMPTY: Self = Self { first: core::ptr::null(), length: 0, done: 0 };

    #[inline(always)]
    pub fn new(first: *const u8, bytes: usize) -> Self {
        Self { first, length: bytes.div_ceil(STRANDS * LINE) * LINE, done: 0 }
    }

    /// The lines to fetch in each of so many turns.
    #[inline(always)]
    pub fn lines_for(&self, turns: usize) -> usize {
        (self.length / LINE * STRANDS).div_ceil(turns)
    }

    #[inline(always)]
    pub fn fetch<V: Vector>(&mut self, lines: usize) {
        let end = (self.done + lines).min(self.length / LINE * STRANDS);
        while self.done < end {
            let at = self.done % STRANDS * self.length + self.done / STRANDS * LINE;
            V::prefetch(self.first.wrapping_add(at).cast());
            self.done = V::opaque(self.done as isize + 1) as usize;
        }
    }
}

/// Fetches `count` adjacent lines, and returns the next.
#[inline(always)]
pub(super) fn lines<V: Vector>(first: *const u8, count: usize) -> *const u8 {
    for line in 0..count {
        V::prefetch(first.wrapping_add(line * LINE).cast());
    }
    first.wrapping_add(count * LINE)
}

/// A panel's columns of a matrix.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Stripe {
    /// Null if there is no such matrix.
    pub first: *mut u8,
    /// Bytes from one row to the next.
    pub stride: isize,
    /// Whether its elements have 32 bits, so that a row is two lines.
    pub is_wide: bool,
}

impl Stripe {
    pub const NONE: Self = Self { first: core::ptr::null_mut(), stride: 0, is_wide: false };

    /// From this corner of a view whose last two axes are the matrix.
    #[inline(always)]
    pub fn of<const RANK: usize>(
        context: &Context<'_>,
        view: &View<RANK>,
        corner: [usize; RANK],
    ) -> Self {
        let size = view.dtype.get().size();
        match view.is_none() {
            true => Self::NONE,
            false => Self {
                first: context.element(view, corner),
                stride: view.strides[RANK - 2] * size as isize,
                is_wide: size == 4,
            },
        }
    }

    #[inline(always)]
    pub fn skip(&mut self, rows: usize) {
        self.first = self.row(rows);
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> *mut u8 {
        self.first.wrapping_offset(row as isize * self.stride)
    }
}

/// Takes up to `count` rows, and fetches those of an output and of its residual.
#[inline(always)]
pub(super) fn rows<V: Vector>(
    [output, residual]: &[Stripe; 2],
    rows: &mut Range<usize>,
    count: usize,
) {
    let end = rows.end.min(rows.start + count);
    while rows.start < end {
        V::prefetch_to_write(output.row(rows.start).cast());
        if output.is_wide {
            V::prefetch_to_write(output.row(rows.start).wrapping_add(LINE).cast());
        }
        if !residual.first.is_null() {
            lines::<V>(residual.row(rows.start), 1 + usize::from(residual.is_wide));
        }
        rows.start = V::opaque(rows.start as isize + 1) as usize;
    }
}

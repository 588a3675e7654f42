//! What a kernel is called with.

use core::ops::Range;

use super::Claims;
use crate::params::View;
use crate::words::{Address, Table};

/// One part of one step.
///
/// Every kernel has the same contract, which the verifier of a program establishes: the table passed
/// its inspection and the kernel's rule, and so each tensor lies in the arena or the weights, aligned,
/// with those that are written in the arena. The machine adds that the processor has the instructions,
/// that the arena is initialised, and that only the other parts of the step use it meanwhile.
///
/// The compiler adds that no two parts write the same byte, and that an operand overlaps what is
/// written only where a kernel works in place. A rule checks that only for scratch space that a
/// kernel borrows as a slice. Elsewhere a breach is a race within the arena, which is one reason
/// why running a saved plan is `unsafe`.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// The start of the arena.
    pub arena: *mut u8,
    /// The start of the weights.
    pub weights: *const u8,
    /// The step's parameters.
    pub table: Table<'a>,
    /// Which part this is. Parts write separate bytes, so they can run in any order.
    pub part: usize,
    /// The number of parts.
    pub parts: usize,
    /// What lets parts take pieces of each other, if they run at the same time.
    pub claims: Option<&'a dyn Claims>,
}

impl Context<'_> {
    /// The byte at an address, or null.
    #[inline(always)]
    pub(super) fn pointer<T>(&self, address: Address) -> *mut T {
        if address.is_none() {
            return core::ptr::null_mut();
        }
        let base = if address.in_arena() { self.arena } else { self.weights.cast_mut() };
        base.wrapping_add(address.offset()).cast()
    }

    /// The element of an `f32` view whose first indices are these, and whose others are 0.
    #[inline(always)]
    pub(super) fn floats<const RANK: usize, const N: usize>(
        &self,
        view: &View<RANK>,
        index: [usize; N],
    ) -> *mut f32 {
        self.pointer::<f32>(view.address).wrapping_offset(view.position(index))
    }

    /// The same for a view of any type.
    #[inline(always)]
    pub(super) fn element<const RANK: usize, const N: usize>(
        &self,
        view: &View<RANK>,
        index: [usize; N],
    ) -> *mut u8 {
        let bytes = view.position(index) * view.dtype.get().size() as isize;
        self.pointer::<u8>(view.address).wrapping_offset(bytes)
    }

    /// This part's share of `count` items.
    #[inline(always)]
    pub(super) fn share(&self, count: usize) -> Range<usize> {
        share(count, self.part, self.parts)
    }

    /// This part's share of a grid of items, when the parts form a grid with `across` columns.
    #[inline(always)]
    pub(super) fn grid_share(&self, size: [usize; 2], across: usize) -> [Range<usize>; 2] {
        if self.parts == 1 {
            return [0..size[0], 0..size[1]];
        }
        let rows = share(size[0], self.part / across, self.parts / across);
        [rows, share(size[1], self.part % across, across)]
    }
}

#[inline(always)]
fn share(count: usize, part: usize, parts: usize) -> Range<usize> {
    if parts == 1 {
        return 0..count;
    }
    // `count * part` might overflow, and a 64-bit division is a routine of its own on small cores.
    let start = |part: usize| count / parts * part + count % parts * part / parts;
    start(part)..start(part + 1)
}

/// Cuts a range into blocks of `size`, of which the last may be shorter.
#[inline(always)]
pub(super) fn blocks(mut range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    core::iter::from_fn(move || {
        let block = range.start..range.end.min(range.start + size);
        range.start = block.end;
        (!block.is_empty()).then_some(block)
    })
}

/// Cuts a range of positions in rows of `width` into each row's index and columns.
#[inline(always)]
pub(super) fn segments(
    range: Range<usize>,
    width: usize,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let mut row = if range.start < width { 0 } else { range.start / width };
    let (mut column, mut left) = (range.start - row * width, range.len());
    core::iter::from_fn(move || {
        let segment = (row, column..width.min(column + left));
        (row, column, left) = (row + 1, 0, left - segment.1.len());
        (!segment.1.is_empty()).then_some(segment)
    })
}

/// The index of an element from its row-major position.
#[inline(always)]
pub(super) fn unravel<const N: usize>(mut position: usize, shape: [usize; N]) -> [usize; N] {
    let mut index = [0; N];
    for axis in (1..N).rev() {
        (index[axis], position) = (position % shape[axis], position / shape[axis]);
    }
    index[0] = position;
    index
}

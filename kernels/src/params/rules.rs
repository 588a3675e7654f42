//! What the rules of all kernels share.
//!
//! An inspection finds that each tensor lies in memory. A kernel also trusts that the shapes match,
//! that what it reads in vectors is adjacent, and that its blocks fit its scratch space: its rule
//! says so. No word is over [`LIMIT`], so a rule can add them, and take their [`product`].

use super::View;
use crate::DType;
use crate::targets::Set;
use crate::targets::sets::{STRIP, WIDEST_PANEL};
use crate::words::{LIMIT, Table};

/// What a rule knows about a step besides its parameters.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub table: Table<'a>,
    /// The kernel's instruction set.
    pub set: &'a Set,
    /// The sizes that the kernel is made for, or zeros.
    pub sizes: [usize; 2],
    pub parts: usize,
    pub weights: &'a [u8],
    /// Whether a chain holds the input, and the output, which then have no address.
    pub held: [bool; 2],
}

impl Call<'_> {
    /// Whether a panel can have this many columns.
    pub(crate) fn is_panel(&self, width: usize) -> bool {
        let Set { lanes, tile_rows, .. } = *self.set;
        width.is_multiple_of(lanes) && (1..=tile_rows.len()).contains(&(width / lanes))
    }

    /// The same, or it is one that the set reads in strips.
    pub(crate) fn reads_panel(&self, width: usize) -> bool {
        let is_strips =
            (1..=WIDEST_PANEL).contains(&width) && width.is_multiple_of(STRIP * self.set.lanes);
        self.is_panel(width) || self.set.reads_strips && is_strips
    }

    /// Whether the parts can form a grid with this many columns, to share these items.
    pub(crate) fn is_grid(&self, across: usize, items: usize) -> bool {
        self.parts == 1 || (1..=items).contains(&across) && self.parts.is_multiple_of(across)
    }

    /// Whether the view suits a kernel that reads rows: any for a scalar one, or else [`rows`].
    pub(crate) fn takes<const RANK: usize>(&self, view: &View<RANK>) -> bool {
        if self.set.is_scalar { present(view) } else { rows(view) }
    }
}

/// Over any size, but still safe to add to.
const TOO_MANY: usize = usize::MAX / 8;

/// The product, or [`TOO_MANY`].
pub(crate) fn product(factors: impl IntoIterator<Item = usize>) -> usize {
    factors.into_iter().fold(1, usize::saturating_mul).min(TOO_MANY)
}

/// Whether it has at least one element, and not absurdly many.
pub(crate) fn sized(shape: &[usize]) -> bool {
    (1..TOO_MANY.min(LIMIT as usize)).contains(&product(shape.iter().copied()))
}

pub(crate) fn present<const RANK: usize>(view: &View<RANK>) -> bool {
    !view.is_none() && sized(&view.shape)
}

/// Whether it is left out. It then has no strides, so that each of its elements is at null.
pub(crate) fn absent<const RANK: usize>(view: &View<RANK>) -> bool {
    view.is_none() && view.strides == [0; RANK]
}

pub(crate) fn floats<const RANK: usize>(view: &View<RANK>) -> bool {
    held_floats(view, false)
}

pub(crate) fn held_floats<const RANK: usize>(view: &View<RANK>, is_held: bool) -> bool {
    view.is_none() == is_held && sized(&view.shape) && view.dtype.get() == DType::F32
}

pub(crate) fn steps_by<const RANK: usize>(view: &View<RANK>, axis: usize, stride: usize) -> bool {
    view.shape[axis] == 1 || view.strides[axis] == stride as isize
}

pub(crate) fn adjacent<const RANK: usize>(view: &View<RANK>) -> bool {
    steps_by(view, RANK - 1, 1)
}

/// Whether it is `f32`, with adjacent elements along its last axis.
pub(crate) fn rows<const RANK: usize>(view: &View<RANK>) -> bool {
    floats(view) && adjacent(view)
}

/// Whether the axes from `first` on are dense.
pub(crate) fn dense_from<const RANK: usize>(view: &View<RANK>, first: usize) -> bool {
    let after = |axis: usize| product(view.shape[axis + 1..].iter().copied());
    (first..RANK).all(|axis| steps_by(view, axis, after(axis)))
}

/// Whether each size is at least the one given.
pub(crate) fn holds<const RANK: usize>(view: &View<RANK>, least: [usize; RANK]) -> bool {
    view.shape.iter().zip(least).all(|(&size, least)| size >= least)
}

/// The least and the greatest offset in a box with these sizes and strides.
pub(crate) fn reach(axes: impl IntoIterator<Item = (usize, isize)>) -> [i128; 2] {
    let moves = axes.into_iter().map(|(size, stride)| (size as i128 - 1) * stride as i128);
    moves.fold([0, 0], |[low, high], by| [low + by.min(0), high + by.max(0)])
}

/// Whether no byte from the first to the last of this view is one of the scratch space.
pub(crate) fn is_apart<const RANK: usize>(view: &View<RANK>, scratch: &View<2>) -> bool {
    fn span<const RANK: usize>(view: &View<RANK>) -> [i128; 2] {
        let [low, high] = reach(view.shape.into_iter().zip(view.strides));
        let (start, size) = (view.address.offset() as i128, view.dtype.get().size() as i128);
        [start + low * size, start + (high + 1) * size]
    }
    let ([start, end], [first, last]) = (span(view), span(scratch));
    !view.address.in_arena() || end <= first || last <= start
}

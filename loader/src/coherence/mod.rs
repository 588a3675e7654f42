//! Checks that a step's parameters agree with each other.
//!
//! The footprint says that each tensor lies in memory. A kernel also trusts that the shapes match,
//! that what it reads in vectors is adjacent, and that its blocks fit its scratch space.

mod attention;
mod chain;
mod code_products;
mod codes;
mod products;
mod programs;
mod rows;
mod windows;

use hardwire_kernels::DType;
use hardwire_kernels::params::{Table, View};

/// The condition that does not hold, if there is one.
pub(crate) type Verdict = Result<(), &'static str>;

/// The parameters of a kernel.
pub(crate) trait Coherent {
    /// No word is over [`crate::parameters::LIMIT`], so sums are safe, and so are [`product`]s.
    fn check(&self, call: &Call<'_>) -> Verdict;
}

macro_rules! require {
    ($($condition:expr),+ $(,)?) => {{$(
        match $condition {
            true => {}
            false => return Err(stringify!($condition)),
        }
    )+}};
}

use require;

/// What a step says besides its parameters.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub table: Table<'a>,
    pub module: &'a str,
    pub kernel: &'a str,
    pub parts: usize,
    pub weights: &'a [u8],
    /// Whether a chain holds the input, and the output, which then have no address.
    pub held: [bool; 2],
}

impl Call<'_> {
    /// Whether the kernel takes any types and strides.
    fn is_general(&self) -> bool {
        self.module == "general"
    }

    /// The `f32` lanes of a vector, and the most vectors across a tile.
    fn vectors(&self) -> (usize, usize) {
        match self.module {
            "portable" => (4, 3),
            "neon" | "neondot" => (4, 4),
            "avx2" => (8, 3),
            _ => (16, 4),
        }
    }

    fn lanes(&self) -> usize {
        self.vectors().0
    }

    /// Whether a panel can have this many columns.
    fn is_panel(&self, width: usize) -> bool {
        let (lanes, most) = self.vectors();
        width.is_multiple_of(lanes) && (1..=most).contains(&(width / lanes))
    }

    /// Whether the parts can form a grid with this many columns, to share these items.
    fn is_grid(&self, across: usize, items: usize) -> bool {
        self.parts == 1 || (1..=items).contains(&across) && self.parts.is_multiple_of(across)
    }

    /// Whether the view suits a kernel that reads rows: any for a general one, or else [`rows`].
    fn takes<const RANK: usize>(&self, view: &View<RANK>) -> bool {
        if self.is_general() { present(view) } else { rows(view) }
    }
}

/// The product, or a number that is over any size but still safe to add to.
fn product(factors: impl IntoIterator<Item = usize>) -> usize {
    factors.into_iter().fold(1, usize::saturating_mul).min(usize::MAX / 8)
}

/// Whether it has at least one element, and not absurdly many.
fn sized(shape: &[usize]) -> bool {
    (1..crate::parameters::LIMIT as usize).contains(&product(shape.iter().copied()))
}

fn present<const RANK: usize>(view: &View<RANK>) -> bool {
    !view.is_none() && sized(&view.shape)
}

fn floats<const RANK: usize>(view: &View<RANK>) -> bool {
    held_floats(view, false)
}

fn held_floats<const RANK: usize>(view: &View<RANK>, is_held: bool) -> bool {
    view.is_none() == is_held && sized(&view.shape) && view.dtype.get() == DType::F32
}

fn steps_by<const RANK: usize>(view: &View<RANK>, axis: usize, stride: usize) -> bool {
    view.shape[axis] == 1 || view.strides[axis] == stride as isize
}

fn adjacent<const RANK: usize>(view: &View<RANK>) -> bool {
    steps_by(view, RANK - 1, 1)
}

/// Whether it is `f32`, with adjacent elements along its last axis.
fn rows<const RANK: usize>(view: &View<RANK>) -> bool {
    floats(view) && adjacent(view)
}

/// Whether the axes from `first` on are dense.
fn dense_from<const RANK: usize>(view: &View<RANK>, first: usize) -> bool {
    let after = |axis: usize| product(view.shape[axis + 1..].iter().copied());
    (first..RANK).all(|axis| steps_by(view, axis, after(axis)))
}

/// Whether each size is at least the one given.
fn holds<const RANK: usize>(view: &View<RANK>, least: [usize; RANK]) -> bool {
    view.shape.iter().zip(least).all(|(&size, least)| size >= least)
}

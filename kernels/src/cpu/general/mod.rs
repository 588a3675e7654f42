//! Kernels for every element type and any strides, on every processor. Floats are summed in `f64`.

mod indexing;
mod map;
mod number;
mod products;
mod rows;

pub use indexing::{copy, gather, scatter};
pub use map::map;
use number::Number;
pub use products::{attention, matmul, sliding};
pub use rows::{norm, reduce, scan, softmax, sort};

use super::{Context, Kernel};
use crate::params::View;

pub(super) const KERNELS: &[(&str, Kernel)] = kernel_table![
    attention, copy, gather, map, matmul, norm, reduce, scan, scatter, sliding, softmax, sort
];

impl Context<'_> {
    /// # Safety
    /// The view is one of this step's, and the index lies within it.
    #[inline(always)]
    unsafe fn get<const RANK: usize>(&self, view: &View<RANK>, index: [usize; RANK]) -> Number {
        // SAFETY: the caller's promise.
        unsafe { Number::load(view.dtype.get(), self.element(view, index)) }
    }

    /// # Safety
    /// This part of the step writes that element of the view.
    #[inline(always)]
    unsafe fn set<const RANK: usize>(&self, view: &View<RANK>, index: [usize; RANK], to: Number) {
        // SAFETY: the caller's promise.
        unsafe { to.store(view.dtype.get(), self.element(view, index)) }
    }
}

//! Decision trees, as every back end reads them.

use std::fmt;

use super::{Combine, DType, Scalar, Tensor};

/// Decision trees, whose leaves are merged in order and in the type of the features. A target that no
/// leaf gives anything keeps the start of [`Combine`].
#[derive(PartialEq)]
pub struct Forest {
    /// That of the features and of the totals: `f32` or `f64`.
    pub(crate) dtype: DType,
    /// The features that a row must have.
    pub(crate) features: usize,
    pub(crate) targets: usize,
    pub(crate) op: Combine,
    pub(crate) trees: usize,
    /// The most tests on the way to a leaf.
    pub(crate) depth: usize,
    /// The two tables of [`hardwire_kernels::params::Forest`].
    pub(crate) nodes: Tensor,
    pub(crate) leaves: Tensor,
}

/// With this, two `Arc`s of one forest are equal without a look at the tables.
impl Eq for Forest {}

impl Forest {
    /// An integer in the order of the numbers of this type, with -0 just below 0.
    pub(crate) fn key(dtype: DType, number: f64) -> u64 {
        let (bits, sign) = (Scalar::Float(number).to_bits(dtype), 1 << (dtype.bits() - 1));
        if bits & sign == 0 { bits | sign } else { !bits & (sign - 1) }
    }
}

impl fmt::Debug for Forest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} trees of depth {}", self.trees, self.depth)
    }
}

//! The static type of a value.

use std::fmt;

use super::DType;
use crate::Result;
use crate::error::ensure;
use crate::limits::{MAX_RANK, MAX_TENSOR_BYTES};

/// An element type and a fixed shape. A scalar's shape is empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    /// The type of each element.
    pub dtype: DType,
    /// The size of each dimension, outermost first.
    pub shape: Vec<usize>,
}

impl TensorType {
    /// The type of a tensor with these elements and this shape.
    pub fn new(dtype: DType, shape: impl Into<Vec<usize>>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size of the elements, densely stored.
    pub fn bytes(&self) -> usize {
        self.elements() * self.dtype.size()
    }

    /// Refuses a type past the limits. Size arithmetic on one that passes cannot overflow.
    pub fn check(&self) -> Result<()> {
        let rank = self.rank();
        ensure!(rank <= MAX_RANK, "a tensor has {rank} dimensions, and the limit is {MAX_RANK}");
        let bytes = (self.shape.iter())
            .try_fold(self.dtype.size(), |bytes, &size| bytes.checked_mul(size.max(1)));
        ensure!(
            bytes.is_some_and(|bytes| bytes <= MAX_TENSOR_BYTES),
            "a tensor of type {self} is over the limit of {} GiB",
            MAX_TENSOR_BYTES >> 30
        );
        Ok(())
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

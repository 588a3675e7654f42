//! Tensors in the arena or the weights.

use super::*;

words! {
    /// A tensor of a fixed rank. Strides count elements.
    struct View<RANK> {
        address: Address,
        dtype: Tag<DType>,
        shape: [usize; RANK],
        strides: [isize; RANK],
    }

    struct Axis {
        size: usize,
        stride: isize,
    }

    /// A tensor of any rank from 2 up, which is read in row-major order.
    struct Strided {
        address: Address,
        dtype: Tag<DType>,
        axes: List<Axis>,
    }
}

impl<const RANK: usize> View<RANK> {
    /// An operand that is left out.
    pub fn none() -> Self {
        let (address, dtype) = (Address::default(), DType::F32.into());
        Self { address, dtype, shape: [0; RANK], strides: [0; RANK] }
    }

    /// Elements from the start to the one whose first indices are these, and whose others are 0.
    #[inline(always)]
    pub fn position<const N: usize>(&self, index: [usize; N]) -> isize {
        let mut position = 0;
        for (at, stride) in index.into_iter().zip(self.strides) {
            position += at as isize * stride;
        }
        position
    }

    #[inline(always)]
    pub fn is_none(&self) -> bool {
        self.address.is_none()
    }
}

//! Tensors in the arena or the weights.

use core::ops::Range;

use super::words::words;
use super::{Address, List, Table, Tag};
use crate::DType;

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

/// Bytes that a kernel may touch.
#[derive(Clone, Debug)]
pub struct Access {
    pub in_arena: bool,
    /// A faulty view may start below 0.
    pub bytes: Range<isize>,
    pub writes: bool,
}

/// Collects what a kernel touches.
pub struct Footprint<'a> {
    pub table: Table<'a>,
    pub report: &'a mut dyn FnMut(Access),
}

impl Footprint<'_> {
    pub(super) fn reads<const RANK: usize>(&mut self, view: &View<RANK>) -> &mut Self {
        self.span(view.address, view.dtype, view.shape.into_iter().zip(view.strides), false)
    }

    pub(super) fn writes<const RANK: usize>(&mut self, view: &View<RANK>) -> &mut Self {
        self.span(view.address, view.dtype, view.shape.into_iter().zip(view.strides), true)
    }

    pub(super) fn walks(&mut self, tensor: &Strided, writes: bool) -> &mut Self {
        let axes = self.table.list(tensor.axes).iter().map(|axis| (axis.size, axis.stride));
        self.span(tensor.address, tensor.dtype, axes, writes)
    }

    fn span(
        &mut self,
        address: Address,
        dtype: Tag<DType>,
        axes: impl Iterator<Item = (usize, isize)>,
        writes: bool,
    ) -> &mut Self {
        if !address.is_none() {
            let (start, element) = (address.offset() as isize, dtype.get().size() as isize);
            // A saved plan can hold any numbers, and an overflow must not wrap back into bounds.
            let mut bytes = start..start.saturating_add(element);
            for (size, stride) in axes {
                let reach = (size as isize - 1).saturating_mul(stride).saturating_mul(element);
                bytes.start = bytes.start.saturating_add(reach.min(0));
                bytes.end = bytes.end.saturating_add(reach.max(0));
            }
            (self.report)(Access { in_arena: address.in_arena(), bytes, writes });
        }
        self
    }
}

//! Tensors that are views of [`Blocks`]. To the passes they are float constants like any other.

use std::sync::Arc;

use bytes::Bytes;

use super::{Blocks, DType, Layout, Tensor};

impl Tensor {
    /// The `f32` matrix that the blocks stand for.
    pub(crate) fn packed(blocks: Blocks) -> Self {
        let plain = Self::dense(DType::F32, &[blocks.lines(), blocks.depth], Bytes::new());
        Self { blocks: Some(Arc::new(blocks)), ..plain }
    }

    pub(crate) fn is_packed(&self) -> bool {
        self.blocks.is_some()
    }

    /// The blocks of a matrix whose rows are adjacent, whole lines.
    pub(crate) fn as_blocks(&self) -> Option<Blocks> {
        let (blocks, layout) = (self.blocks.as_ref()?, &self.data.layout);
        let (&[lines, depth], first) = (self.shape(), layout.offset / blocks.depth) else {
            return None;
        };
        let is_whole = depth == blocks.depth && layout.offset.is_multiple_of(depth);
        (is_whole && lines > 0 && layout.is_dense()).then(|| blocks.narrowed(first..first + lines))
    }

    /// Matrices joined along an axis, if that joins the lines of blocks that are alike.
    pub(crate) fn join_packed(parts: &[&Self], axis: usize) -> Option<Self> {
        let dtype = parts.first().filter(|first| first.shape().len() == 2)?.dtype;
        let order = [axis, 1 - axis];
        let all = parts.iter().map(|part| part.transposed(&order).as_blocks());
        let joined = Blocks::joined(&all.collect::<Option<Vec<_>>>()?)?;
        Some(Self::packed(joined).transposed(&order).cast(dtype))
    }

    /// See [`Blocks::bound`].
    pub(crate) fn packed_bound(&self) -> Option<f32> {
        self.blocks.as_ref().map(|blocks| blocks.bound())
    }

    /// See [`Blocks::rounding`].
    pub(crate) fn rounding(&self) -> Option<usize> {
        self.blocks.as_ref()?.rounding
    }

    /// The same weights with another [`Blocks::rounding`], if they are packed.
    pub(crate) fn with_rounding(mut self, rounding: Option<usize>) -> Self {
        self.blocks.iter_mut().for_each(|blocks| Arc::make_mut(blocks).rounding = rounding);
        self
    }

    /// The bytes that its distinct elements take, packed if they are.
    pub(crate) fn stored_bytes(&self) -> usize {
        let distinct = self.unbroadcast();
        match &self.blocks {
            Some(blocks) => {
                blocks.bytes() / blocks.lines() * distinct.elements().div_ceil(blocks.depth)
            }
            None => distinct.ty().bytes(),
        }
    }

    /// The same elements in no blocks. Each line that the view reaches is decoded.
    pub(crate) fn unpacked(&self) -> Self {
        let Some(blocks) = &self.blocks else { return self.clone() };
        let (span, depth) = (self.data.layout.span(), blocks.depth);
        let lines = span.start / depth..span.end.div_ceil(depth);
        let all =
            Self::dense(DType::F32, &[lines.len(), depth], blocks.decoded(lines.clone()).into());
        let offset = self.data.layout.offset - lines.start * depth;
        all.cast(self.dtype).viewed(|_| Layout { offset, ..self.data.layout.clone() })
    }
}

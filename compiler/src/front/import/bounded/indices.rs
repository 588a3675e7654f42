//! Indices into axes whose sizes vary, and the search for the elements that are set.

use std::ops::Range;

use super::{Bounded, Padder, Size, Span};
use crate::Result;
use crate::error::ensure;
use crate::import::formula::formula;
use crate::ir::{BinaryOp, Combine, DType, Op, Scalar, Value};

impl Padder<'_> {
    /// Indices into some axes of `data`, one of which goes with each position of their last axis
    /// unless there is only one. The real ones are checked, and the others do no harm.
    pub fn indices(
        &mut self,
        indices: &Bounded,
        data: &Bounded,
        axes: Range<usize>,
    ) -> Result<Value> {
        let (room, sizes) = (self.g.shape(data.value)[axes.start], &data.shape[axes]);
        if let [size] = sizes
            && self.are_positions(indices, size)
        {
            let last = room as i64 - 1;
            return self.g.binary_scalar(BinaryOp::Min, indices.value, last.max(0));
        }
        if sizes.iter().any(Size::varies) {
            return self.indices_from_start(indices, sizes);
        }
        // The gather checks these itself, and its message has the index.
        self.cleared(indices)
    }

    /// Whether indices only count along their one axis, as a `Range` does, and stop short of a size.
    fn are_positions(&self, indices: &Bounded, size: &Size) -> bool {
        let Some(known) = self.g.constant_of(indices.value) else { return false };
        let count = Size::product(&indices.shape);
        indices.shape.contains(&count)
            && known.dtype() == DType::I64
            && known.shape().contains(&known.elements())
            && self.sizes.is_at_most(&count, size)
            && known.scalars().map(Scalar::to_i64).eq(0..known.elements() as i64)
    }

    /// The same for axes of these sizes, with no index below zero.
    pub fn indices_from_start(&mut self, indices: &Bounded, sizes: &[Size]) -> Result<Value> {
        let ty = self.g.ty(indices.value);
        ensure!(ty.dtype.is_integer(), "indices must be integers, not {ty}");
        let given = self.g.cast(indices.value, DType::I64)?;
        let is_inside = |it: &Padder, at: &Size| {
            it.sizes.is_at_most(&0.into(), at) && it.sizes.is_at_most(&(at + &1.into()), &sizes[0])
        };
        let known = self.elements(given).filter(|_| sizes.len() == 1 && !indices.varies());
        if known.is_some_and(|all| all.iter().all(|at| is_inside(self, at))) {
            return Ok(given);
        }
        let sizes = if let [only] = sizes { self.value(only)? } else { self.list(sizes)? };
        let at = formula(self.g, [given, sizes], |[at, size]| (at + size).when(at.lt(0.0), at))?;
        let passes = formula(self.g, [at, sizes], |[at, size]| at.ge(0.0) & at.lt(size))?;
        let passes = self.filled(&indices.with(passes), 0..indices.shape.len(), 1)?;
        self.g.require(passes, "an index is outside the size that its axis has in this run")?;
        self.cleared(&indices.with(at))
    }

    /// The row-major positions, padding counted, of the real elements that are not zero.
    pub fn search(&mut self, x: &Bounded) -> Result<Bounded> {
        if let Some((_, found)) = self.sizes.searched.get(&x.value).filter(|it| it.0 == x.shape) {
            return Ok(found.clone());
        }
        let room = self.g.ty(x.value).elements();
        let flags = self.g.cast(x.value, DType::Bool)?;
        let flags = self.cleared(&x.with(flags))?;
        let flags = self.g.reshape(flags, &[room])?;
        if room == 0 {
            let nothing = self.g.cast(flags, DType::I64)?;
            return Ok(Bounded::whole(self.g, nothing));
        }
        let ones = self.g.cast(flags, DType::I64)?;
        let totals = self.g.scan(Combine::Add, ones, 0)?;
        // The primitive skips a row that is out of range.
        let slots =
            formula(self.g, [totals, flags], |[total, set]| (total - 1.0).when(set, room as f64))?;
        let (empty, all) = (self.g.full(DType::I64, &[room, 1], 0)?, self.g.iota(&[room, 1], 0)?);
        let positions = self.g.push(Op::Scatter(None), &[empty, slots, all])?;
        let positions = self.g.reshape(positions, &[room])?;
        let count = self.sizes.of_element((totals, room - 1), Span::new(0, room as i128), None);
        let found = self.fit(positions, vec![count])?;
        self.sizes.searched.insert(x.value, (x.shape.clone(), found.clone()));
        Ok(found)
    }

    /// The coordinates of row-major positions in a tensor of this shape, one list for each axis.
    pub fn coordinates(&mut self, mut positions: Value, shape: &[usize]) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        for &size in shape.iter().rev() {
            all.insert(0, self.g.binary_scalar(BinaryOp::Rem, positions, size.max(1))?);
            positions = self.g.binary_scalar(BinaryOp::Div, positions, size.max(1))?;
        }
        Ok(all)
    }
}

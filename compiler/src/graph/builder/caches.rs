//! Writing a block of rows at a place that only a run knows.

use crate::Result;
use crate::error::ensure;
use crate::ir::{BinaryOp, DType, Graph, Op, Tensor, Value};

impl Graph {
    /// `target`, with the rows of `update` along `axis` in place of its own from `start` on. With a
    /// `count`, only so many of them are real, and the rest are not written.
    ///
    /// `start` and `count` are integers: one for all, or one for each entry of axis 0. A run that
    /// would write past the end fails, and leaves the states as they were. If nothing reads the
    /// target afterwards, be it a state, only the new rows are touched.
    pub fn write(
        &mut self,
        target: Value,
        update: Value,
        axis: isize,
        start: Value,
        count: Option<Value>,
    ) -> Result<Value> {
        let (axis, [entries, capacity, rows]) = self.sizes_of_write(target, update, axis)?;
        let start = self.count_each(start, entries, capacity, "the start of a write")?;
        let count = match count {
            Some(count) => self.count_each(count, entries, rows, "the number of rows to write")?,
            None => self.scalar(DType::I64, rows),
        };
        let end = self.add(start, count)?;
        let end = self.within(end, 0..=capacity as i64, "the number of rows after a write")?;
        self.write_span(target, update, axis, [start, end])
    }

    /// [`Self::write`] into a ring: row `j` of the update goes to `(start + j) % capacity`.
    pub fn write_around(
        &mut self,
        target: Value,
        update: Value,
        axis: isize,
        start: Value,
    ) -> Result<Value> {
        let (axis, [entries, capacity, rows]) = self.sizes_of_write(target, update, axis)?;
        ensure!(rows <= capacity, "a ring of {capacity} rows cannot take {rows} at once");
        let start = self.count_each(start, entries, i64::MAX as usize, "the start of a write")?;
        let start = self.binary_scalar(BinaryOp::Rem, start, capacity.max(1))?;
        let end = self.scalar(DType::I64, capacity);
        let written = self.write_span(target, update, axis, [start, end])?;
        let wrapped = self.binary_scalar(BinaryOp::Sub, start, capacity)?;
        if rows > 1 { self.write_span(written, update, axis, [wrapped, end]) } else { Ok(written) }
    }

    /// The axis; and the most starts, the target's rows and the update's.
    fn sizes_of_write(
        &self,
        target: Value,
        update: Value,
        axis: isize,
    ) -> Result<(usize, [usize; 3])> {
        let (axis, [target, update]) =
            (self.axis(target, axis)?, [target, update].map(|x| self.ty(x)));
        let fits = (target.dtype, target.rank()) == (update.dtype, update.rank());
        ensure!(fits, "cannot write {update} into {target}");
        let capacity = target.shape[axis];
        ensure!(i32::try_from(capacity).is_ok(), "{target} has too many rows to write into");
        Ok((axis, [if axis == 0 { 1 } else { target.shape[0] }, capacity, update.shape[axis]]))
    }

    fn write_span(
        &mut self,
        target: Value,
        update: Value,
        axis: usize,
        [first, end]: [Value; 2],
    ) -> Result<Value> {
        // Unlike a concatenation, this fuses with the arithmetic before it.
        let is_first = self.constant(Tensor::from_scalars(DType::Bool, &[1, 2], [1, 0]));
        let spans = self.select(is_first, first, end)?;
        let spans = self.cast(spans, DType::I32)?;
        self.push(Op::Write { axis }, &[target, update, spans])
    }

    /// Integers, one for all or one for each of `entries`, as a column of `i64`.
    pub(super) fn one_each(&mut self, x: Value, entries: usize, what: &str) -> Result<Value> {
        let (ty, given) = (self.ty(x), self.ty(x).elements());
        ensure!(ty.dtype.is_integer(), "{what} must be an integer, not {ty}");
        ensure!(
            given == 1 || given == entries,
            "{what} is {ty}, but the batch has {entries} entries"
        );
        let column = self.reshape(x, &[given, 1])?;
        self.cast(column, DType::I64)
    }

    /// [`Self::one_each`], which fails a run unless they are from 0 to `most`.
    pub(super) fn count_each(
        &mut self,
        x: Value,
        entries: usize,
        most: usize,
        what: &str,
    ) -> Result<Value> {
        let column = self.one_each(x, entries, what)?;
        self.within(column, 0..=most as i64, what)
    }
}

//! Reading and writing by index, and padding.

use crate::Result;
use crate::error::ensure;
use crate::ir::{BinaryOp, Combine, DType, Graph, Layout, Op, Tensor, TensorType, Value};
use crate::limits::MAX_FOLDED_BYTES;

/// Where [`Graph::pad`] takes the new elements from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PadMode {
    /// The nearest element.
    Edge,
    /// A mirror image about the first or last element.
    Reflect,
    /// A mirror image that repeats the first or last element.
    Symmetric,
    /// The other end.
    Wrap,
}

impl Graph {
    /// An `i64` tensor of this shape that counts along one axis.
    pub fn iota(&mut self, shape: &[usize], axis: usize) -> Result<Value> {
        ensure!(axis < shape.len(), "{shape:?} has no axis {axis}");
        let mut line = vec![1; shape.len()];
        line[axis] = shape[axis];
        let counts = self.table(&line, |position| position as i64)?;
        self.broadcast(counts, shape)
    }

    /// An `i64` constant, from a function of each element's row-major position.
    fn table(&mut self, shape: &[usize], entry: impl Fn(usize) -> i64) -> Result<Value> {
        let ty = TensorType::new(DType::I64, shape);
        ty.check()?;
        ensure!(
            ty.bytes() <= MAX_FOLDED_BYTES / 16,
            "a table of indices of type {ty} is too large"
        );
        Ok(self.constant(Tensor::from_scalars(ty.dtype, shape, (0..ty.elements()).map(entry))))
    }

    /// Replaces an axis of `data` by the shape of `indices`. A negative index counts from the end.
    /// Here and in every other method, one that is out of range [fails the run](Self::within).
    pub fn gather(&mut self, data: Value, indices: Value, axis: isize) -> Result<Value> {
        let axis = self.axis(data, axis)?;
        let indices = self.checked_indices(indices, self.shape(data)[axis])?;
        self.push(Op::Gather { axis }, &[data, indices])
    }

    /// The rows of `table` at `indices`, none of which may be negative.
    pub fn embedding(&mut self, table: Value, indices: Value) -> Result<Value> {
        let rows = self.shape(table)[self.axis(table, 0)?] as i64;
        let indices = self.widened_within(indices, 0..=rows - 1, "an index")?;
        self.push(Op::Gather { axis: 0 }, &[table, indices])
    }

    fn checked_indices(&mut self, indices: Value, size: usize) -> Result<Value> {
        let (size, ty) = (size as i64, self.ty(indices));
        ensure!(ty.dtype.is_integer(), "indices must be integers, not {ty}");
        let least = if ty.dtype.is_signed() { -size } else { 0 };
        self.widened_within(indices, least..=size - 1, "an index")
    }

    /// For each position of `indices`, the element of `data` there, but at that index along `axis`.
    pub fn gather_elements(&mut self, data: Value, indices: Value, axis: isize) -> Result<Value> {
        let (positions, depth) = self.element_positions(data, indices, axis)?;
        self.gather_rows(data, depth, positions)
    }

    /// `data`, with `updates` merged into or replacing what [`Self::gather_elements`] would read.
    pub fn scatter_elements(
        &mut self,
        data: Value,
        indices: Value,
        updates: Value,
        axis: isize,
        combine: Option<Combine>,
    ) -> Result<Value> {
        let (wanted, given) = (self.shape(indices), self.shape(updates));
        ensure!(wanted == given, "indices of {wanted:?} cannot place updates of {given:?}");
        let (positions, depth) = self.element_positions(data, indices, axis)?;
        self.scatter_rows(data, depth, positions, updates, combine)
    }

    /// The slices of `data` whose leading coordinates are along the last axis of `indices`. The
    /// first `batch` dimensions of the two go together.
    pub fn gather_nd(&mut self, data: Value, indices: Value, batch: usize) -> Result<Value> {
        let (rows, depth) = self.slice_positions(data, indices, batch)?;
        self.gather_rows(data, depth, rows)
    }

    /// Gathers from `data` as a list whose positions count over its first `depth` dimensions.
    fn gather_rows(&mut self, data: Value, depth: usize, rows: Value) -> Result<Value> {
        let (outer, inner) = self.shape(data).split_at(depth);
        let shape = [&[outer.iter().product()], inner].concat();
        let slices = self.reshape(data, &shape)?;
        self.push(Op::Gather { axis: 0 }, &[slices, rows])
    }

    /// `data`, with `updates` merged into or replacing what [`Self::gather_nd`] would read.
    pub fn scatter_nd(
        &mut self,
        data: Value,
        indices: Value,
        updates: Value,
        combine: Option<Combine>,
    ) -> Result<Value> {
        let (rows, depth) = self.slice_positions(data, indices, 0)?;
        let (wanted, given) =
            ([self.shape(rows), &self.shape(data)[depth..]].concat(), self.shape(updates));
        ensure!(wanted == given, "the updates must be {wanted:?}, not {given:?}");
        self.scatter_rows(data, depth, rows, updates, combine)
    }

    /// Scatters into `data` as a matrix whose rows are its first `depth` dimensions.
    fn scatter_rows(
        &mut self,
        data: Value,
        depth: usize,
        rows: Value,
        updates: Value,
        combine: Option<Combine>,
    ) -> Result<Value> {
        let shape = self.shape(data).to_vec();
        let (count, width) = (self.ty(rows).elements(), shape[depth..].iter().product());
        let operands = [
            self.reshape(data, &[shape[..depth].iter().product(), width])?,
            self.reshape(rows, &[count])?,
            self.reshape(updates, &[count, width])?,
        ];
        let result = self.push(Op::Scatter(combine), &operands)?;
        self.reshape(result, &shape)
    }

    /// The position of each slice of `data` that `indices` names, and the dimensions that this counts
    /// over. A slice is one element, unless the indices only repeat along their last dimensions.
    fn element_positions(
        &mut self,
        data: Value,
        mut indices: Value,
        axis: isize,
    ) -> Result<(Value, usize)> {
        let (sizes, shape) = (self.shape(data).to_vec(), self.shape(indices).to_vec());
        let axis = self.axis(data, axis)?;
        let fits = shape.len() == sizes.len()
            && (0..sizes.len()).all(|i| i == axis || shape[i] <= sizes[i]);
        ensure!(fits, "indices of {shape:?} do not fit {sizes:?} along axis {axis}");
        let is_row = |at: usize| {
            shape[at] == sizes[at] && sizes[at] > 0 && self.repeats_along(indices, at, 8)
        };
        let depth = (axis + 1..sizes.len()).rfind(|&at| !is_row(at)).unwrap_or(axis) + 1;
        for _ in depth..sizes.len() {
            indices = self.index(indices, -1, 0)?;
        }
        let (sizes, shape) = (&sizes[..depth], &shape[..depth]);
        let strides = Layout::dense(sizes).strides;
        let along = self.in_range(indices, sizes[axis])?;
        let mut positions = self.binary_scalar(BinaryOp::Mul, along, strides[axis] as i64)?;
        for other in (0..sizes.len()).filter(|&other| other != axis && shape[other] != 1) {
            let mut line = vec![1; shape.len()];
            line[other] = shape[other];
            let offsets = self.table(&line, |at| at as i64 * strides[other] as i64)?;
            positions = self.add(positions, offsets)?;
        }
        Ok((positions, depth))
    }

    /// Whether `x` is seen to be the same all along an axis, from at most `reach` nodes back.
    fn repeats_along(&self, x: Value, axis: usize, reach: usize) -> bool {
        let node = self.node(x);
        match &node.op {
            _ if node.ty.shape[axis] == 1 => true,
            Op::Constant(tensor) => tensor.unbroadcast().shape()[axis] == 1,
            op if op.is_elementwise() || matches!(op, Op::Broadcast(_) | Op::Check(_)) => {
                reach > 0 && node.inputs.iter().all(|&x| self.repeats_along(x, axis, reach - 1))
            }
            _ => false,
        }
    }

    /// The position of each slice that `indices` names, and the dimensions that this counts over.
    fn slice_positions(
        &mut self,
        data: Value,
        indices: Value,
        batch: usize,
    ) -> Result<(Value, usize)> {
        let (sizes, shape) = (self.shape(data).to_vec(), self.shape(indices).to_vec());
        let depth = batch.saturating_add(shape[self.axis(indices, -1)?]);
        let fits = batch < shape.len() && depth <= sizes.len() && shape[..batch] == sizes[..batch];
        ensure!(fits, "indices of {shape:?} with {batch} batch dimensions do not fit {sizes:?}");
        let leading = [&shape[..batch], &vec![1; shape.len() - 1 - batch]].concat();
        let mut positions = self.table(&leading, |at| at as i64)?;
        for (coordinate, &size) in sizes[batch..depth].iter().enumerate() {
            let along = self.index(indices, -1, coordinate)?;
            let along = self.in_range(along, size)?;
            positions = self.binary_scalar(BinaryOp::Mul, positions, size)?;
            positions = self.add(positions, along)?;
        }
        Ok((self.broadcast(positions, &shape[..shape.len() - 1])?, depth))
    }

    /// The indices as `i64`s in `0..size`, with the negative ones counted from the end.
    fn in_range(&mut self, indices: Value, size: usize) -> Result<Value> {
        let indices = self.checked_indices(indices, size)?;
        let indices = self.cast(indices, DType::I64)?;
        let negative = self.binary_scalar(BinaryOp::Lt, indices, 0)?;
        let from_end = self.binary_scalar(BinaryOp::Add, indices, size)?;
        self.select(negative, from_end, indices)
    }

    /// Extends an axis at both ends with the one element of `value`.
    pub fn pad_constant(
        &mut self,
        x: Value,
        axis: isize,
        before: usize,
        after: usize,
        value: Value,
    ) -> Result<Value> {
        let at = self.axis(x, axis)?;
        let value = self.reshape(value, &[])?;
        let mut parts = vec![x];
        for (position, length) in
            [(1, after), (0, before)].into_iter().filter(|&(_, length)| length > 0)
        {
            let mut shape = self.shape(x).to_vec();
            shape[at] = length;
            parts.insert(position, self.broadcast(value, &shape)?);
        }
        self.concat(&parts, axis)
    }

    /// Extends an axis at both ends with elements of its own.
    pub fn pad(
        &mut self,
        x: Value,
        axis: isize,
        before: usize,
        after: usize,
        mode: PadMode,
    ) -> Result<Value> {
        let size = self.shape(x)[self.axis(x, axis)?];
        if before == 0 && after == 0 {
            return Ok(x);
        }
        ensure!(size > 0, "an empty axis has no elements to pad with");
        let (length, size) = (size.saturating_add(before).saturating_add(after), size as i64);
        let mirrored = |at: i64, period: i64, turn: i64| {
            let at = at.rem_euclid(period.max(1));
            if at < size { at } else { turn - at }
        };
        let sources = self.table(&[length], |at| {
            let at = at as i64 - before as i64;
            match mode {
                PadMode::Edge => at.clamp(0, size - 1),
                PadMode::Reflect => mirrored(at, 2 * size - 2, 2 * size - 2),
                PadMode::Symmetric => mirrored(at, 2 * size, 2 * size - 1),
                PadMode::Wrap => at.rem_euclid(size),
            }
        })?;
        self.gather(x, sources, axis)
    }
}

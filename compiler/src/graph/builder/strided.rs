//! Values by their strides.

use crate::Result;
use crate::error::ensure;
use crate::ir::{Graph, Layout, Op, Tensor, TensorType, Value};
use crate::limits::MAX_FOLDED_BYTES;

impl Graph {
    /// The elements of `x` at the row-major positions that `layout` names, such as the pixels of a
    /// frame whose rows are padded. This is a view if the strides nest, and otherwise a gather.
    pub fn strided(&mut self, x: Value, layout: &Layout) -> Result<Value> {
        let positions = TensorType::new(crate::DType::I64, &layout.shape[..]);
        positions.check()?;
        let elements = self.ty(x).elements();
        let reach =
            |(size, stride): (usize, isize)| size.saturating_sub(1) as i128 * stride as i128;
        let end = |bound: fn(i128, i128) -> i128| {
            layout.offset as i128 + layout.axes().map(|axis| bound(reach(axis), 0)).sum::<i128>()
        };
        let fits = layout.strides.len() == layout.shape.len()
            && end(i128::min) >= 0
            && end(i128::max) < elements as i128;
        ensure!(fits, "{layout:?} does not lie within the {elements} elements of {}", self.ty(x));
        let (flat, distinct) = (self.reshape(x, &[elements])?, layout.unbroadcast());
        let picked = match self.nested_view(flat, &distinct)? {
            Some(view) => view,
            None => {
                ensure!(
                    positions.bytes() <= MAX_FOLDED_BYTES / 16,
                    "{layout:?} overlaps itself, and is too large to gather"
                );
                let positions =
                    Tensor::from_scalars(positions.dtype, &distinct.shape, distinct.positions());
                let positions = self.constant(positions);
                self.gather(flat, positions, 0)?
            }
        };
        self.broadcast(picked, &layout.shape)
    }

    /// Cuts `flat` into rows of each stride in turn, from the longest, if they all fit.
    fn nested_view(&mut self, flat: Value, layout: &Layout) -> Result<Option<Value>> {
        let order = layout.order_by_stride();
        let sorted = layout.transposed(&order);
        let (mut x, mut offset) = (flat, layout.offset);
        for (size, stride) in sorted.axes().filter(|&(size, _)| size != 1) {
            let mut shape = self.shape(x).to_vec();
            let (row, stride) = (shape.pop().unwrap_or(1), stride.max(0) as usize);
            let start = offset.min(row.saturating_sub(size * stride));
            if stride == 0 || size * stride > row || offset - start >= stride {
                return Ok(None);
            }
            x = self.narrow(x, -1, start..start + size * stride)?;
            x = self.reshape(x, &[&shape[..], &[size, stride]].concat())?;
            offset -= start;
        }
        let x = self.narrow(x, -1, offset..offset + 1)?;
        let x = self.reshape(x, &sorted.shape)?;
        let mut back: Vec<usize> = (0..order.len()).collect();
        back.sort_by_key(|&axis| order[axis]);
        self.transpose(x, &back).map(Some)
    }

    /// The value whose storage `x` is a view of, and where in it the elements of `x` lie. A value
    /// that is computed or copied is its own storage, in row-major order.
    pub fn layout(&self, x: Value) -> (Value, Layout) {
        let mut views = Vec::new();
        let mut storage = x;
        while self.node(storage).op.is_view() {
            views.push(storage);
            storage = self.node(storage).inputs[0];
        }
        let mut layout = Layout::dense(self.shape(storage));
        for view in views.into_iter().rev() {
            let viewed = match &self.node(view).op {
                Op::Transpose(order) => Some(layout.transposed(order)),
                Op::Slice { starts, steps, shape } => Some(layout.sliced(starts, steps, shape)),
                Op::Broadcast(shape) => Some(layout.broadcast(shape)),
                _ => layout.reshaped(self.shape(view)),
            };
            (storage, layout) = viewed.map_or_else(
                || (view, Layout::dense(self.shape(view))),
                |viewed| (storage, viewed),
            );
        }
        (storage, layout)
    }
}

//! Rearranging elements.

use std::ops::Range;

use super::{resolve_axes, resolve_axis};
use crate::Result;
use crate::error::ensure;
use crate::ir::{Graph, Op, Value};

impl Graph {
    /// The same elements under another shape.
    pub fn reshape(&mut self, mut x: Value, shape: &[usize]) -> Result<Value> {
        let before = self.shape(x).to_vec();
        if let Op::Reshape(_) = self.node(x).op {
            x = self.node(x).inputs[0];
        }
        if self.shape(x) == shape {
            return Ok(x);
        }
        let elements = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
        ensure!(elements == Some(self.ty(x).elements()), "cannot reshape {before:?} to {shape:?}");
        self.push(Op::Reshape(shape.to_vec()), &[x])
    }

    /// [`Self::reshape`], where one size may be -1 to take what is left.
    pub fn reshape_inferring(&mut self, x: Value, shape: &[i64]) -> Result<Value> {
        let elements = self.ty(x).elements();
        let open = shape.iter().filter(|&&size| size == -1).count();
        let mut given = shape.iter().filter(|&&size| size != -1);
        let known = given.try_fold(1usize, |count, &size| count.checked_mul(size.try_into().ok()?));
        let fits = known.filter(|&known| match open {
            0 => known == elements,
            _ => open == 1 && known > 0 && elements.is_multiple_of(known),
        });
        ensure!(fits.is_some(), "cannot reshape {:?} to {shape:?}", self.shape(x));
        let rest = fits.and_then(|known| elements.checked_div(known)).unwrap_or(0);
        let sizes: Vec<usize> = shape.iter().map(|&size| size.try_into().unwrap_or(rest)).collect();
        self.reshape(x, &sizes)
    }

    /// Joins the dimensions from `axis` on into one.
    pub fn flatten(&mut self, x: Value, axis: isize) -> Result<Value> {
        let (outer, inner) = self.shape(x).split_at(self.axis(x, axis)?);
        let shape = [outer, &[inner.iter().product()]].concat();
        self.reshape(x, &shape)
    }

    /// Inserts dimensions of size 1, which have these positions in the result.
    pub fn unsqueeze(&mut self, x: Value, axes: &[isize]) -> Result<Value> {
        let mut shape = self.shape(x).to_vec();
        resolve_axes(axes, shape.len() + axes.len())?
            .into_iter()
            .for_each(|at| shape.insert(at, 1));
        self.reshape(x, &shape)
    }

    /// Removes dimensions of size 1.
    pub fn squeeze(&mut self, x: Value, axes: &[isize]) -> Result<Value> {
        let mut shape = self.shape(x).to_vec();
        for axis in resolve_axes(axes, shape.len())?.into_iter().rev() {
            ensure!(shape.remove(axis) == 1, "axis {axis} of {:?} is not of size 1", self.shape(x));
        }
        self.reshape(x, &shape)
    }

    /// Adds leading dimensions of size 1 until there are `rank`.
    pub fn with_rank(&mut self, x: Value, rank: usize) -> Result<Value> {
        let ones = vec![1; rank.saturating_sub(self.rank(x))];
        self.reshape(x, &[&ones, self.shape(x)].concat())
    }

    /// Dimension `i` of the result is dimension `order[i]` of `x`.
    pub fn transpose(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        let permutes = order.len() == self.rank(x) && (0..order.len()).all(|i| order.contains(&i));
        ensure!(permutes, "{order:?} is not an order of the dimensions of {:?}", self.shape(x));
        if let Op::Transpose(first) = &self.node(x).op {
            let both: Vec<usize> = order.iter().map(|&axis| first[axis]).collect();
            return self.transpose(self.node(x).inputs[0], &both);
        }
        if order.is_sorted() { Ok(x) } else { self.push(Op::Transpose(order.to_vec()), &[x]) }
    }

    /// Exchanges two dimensions.
    pub fn swap_axes(&mut self, x: Value, a: isize, b: isize) -> Result<Value> {
        let mut order: Vec<usize> = (0..self.rank(x)).collect();
        order.swap(self.axis(x, a)?, self.axis(x, b)?);
        self.transpose(x, &order)
    }

    /// Moves one dimension, and keeps the order of the others.
    pub fn move_axis(&mut self, x: Value, from: isize, to: isize) -> Result<Value> {
        let mut order: Vec<usize> = (0..self.rank(x)).collect();
        let moved = order.remove(self.axis(x, from)?);
        order.insert(self.axis(x, to)?, moved);
        self.transpose(x, &order)
    }

    /// Repeats `x` along new leading dimensions, and those of size 1, to fill `shape`.
    pub fn broadcast(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        let x = self.with_rank(x, shape.len())?;
        if self.shape(x) == shape { Ok(x) } else { self.push(Op::Broadcast(shape.to_vec()), &[x]) }
    }

    /// `count` elements along one axis, from `start` and `step` apart.
    pub fn slice(
        &mut self,
        x: Value,
        axis: isize,
        start: usize,
        count: usize,
        step: isize,
    ) -> Result<Value> {
        let axis = self.axis(x, axis)?;
        let mut shape = self.shape(x).to_vec();
        let (mut starts, mut steps) = (vec![0; shape.len()], vec![1; shape.len()]);
        (starts[axis], shape[axis]) = (start, count);
        steps[axis] = if count > 1 { step } else { 1 };
        if shape == self.shape(x) && start == 0 && steps[axis] == 1 {
            return Ok(x);
        }
        self.push(Op::Slice { starts, steps, shape }, &[x])
    }

    /// Only `range` of one axis.
    pub fn narrow(&mut self, x: Value, axis: isize, range: Range<usize>) -> Result<Value> {
        let size = self.shape(x)[self.axis(x, axis)?];
        let fits = range.start <= range.end && range.end <= size;
        ensure!(fits, "{range:?} is outside axis {axis} of {:?}", self.shape(x));
        self.slice(x, axis, range.start, range.len(), 1)
    }

    /// The elements at one position of an axis, without that axis.
    pub fn index(&mut self, x: Value, axis: isize, position: usize) -> Result<Value> {
        let row = self.narrow(x, axis, position..position.saturating_add(1))?;
        self.squeeze(row, &[axis])
    }

    /// Reverses one axis.
    pub fn flip(&mut self, x: Value, axis: isize) -> Result<Value> {
        let size = self.shape(x)[self.axis(x, axis)?];
        self.slice(x, axis, size.saturating_sub(1), size, -1)
    }

    /// Joins tensors along an axis.
    pub fn concat(&mut self, parts: &[Value], axis: isize) -> Result<Value> {
        ensure!(!parts.is_empty(), "there is nothing to join");
        let axis = self.axis(parts[0], axis)?;
        let joined = self.push(Op::Concat(axis), parts)?;
        let whole = parts.iter().find(|&&part| self.ty(part) == self.ty(joined));
        Ok(whole.copied().unwrap_or(joined))
    }

    /// Joins tensors of one shape along a new axis.
    pub fn stack(&mut self, parts: &[Value], axis: isize) -> Result<Value> {
        ensure!(!parts.is_empty(), "there is nothing to stack");
        let axis = resolve_axis(axis, self.rank(parts[0]) + 1)? as isize;
        let rows = parts.iter().map(|&part| self.unsqueeze(part, &[axis]));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        self.concat(&rows, axis)
    }

    /// The whole of `x`, `times` over along one axis.
    pub fn tile(&mut self, x: Value, axis: isize, times: usize) -> Result<Value> {
        let axis = self.axis(x, axis)?;
        self.repeat_beside(x, axis, axis, times)
    }

    /// Each element of `x`, `times` over along one axis.
    pub fn repeat_each(&mut self, x: Value, axis: isize, times: usize) -> Result<Value> {
        let axis = self.axis(x, axis)?;
        self.repeat_beside(x, axis, axis + 1, times)
    }

    /// Broadcasts along a new dimension at `beside`, and joins that to `axis`.
    fn repeat_beside(
        &mut self,
        x: Value,
        axis: usize,
        beside: usize,
        times: usize,
    ) -> Result<Value> {
        let mut shape = self.shape(x).to_vec();
        let mut repeated = shape.clone();
        repeated.insert(beside, times);
        let x = self.unsqueeze(x, &[beside as isize])?;
        let x = self.broadcast(x, &repeated)?;
        shape[axis] *= times;
        self.reshape(x, &shape)
    }
}

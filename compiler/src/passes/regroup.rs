//! Makes one copy of a chain of reshapes, transposes and broadcasts that would take several.
//!
//! Such a chain cuts the axes of its source into factors, and only puts those in another order.

use super::layout::inverse;
use super::rebuild;
use crate::Result;
use crate::ir::{Graph, Layout, Op, Value};

/// A size and its stride in the source, which is 0 if it repeats.
type Factor = (usize, isize);

/// Broadcasts are left out until transposes have sunk, since that chooses where they are stored.
pub(super) fn merge_chains(graph: &Graph, with_broadcasts: bool) -> Result<Graph> {
    const LONGEST: usize = 16;
    rebuild(graph, |pass, value| {
        let op = &pass.old.node(value).op;
        if !matches!(op, Op::Reshape(_) | Op::Transpose(_)) {
            return Ok(None);
        }
        let inputs = pass.inputs(value);
        let graph = &mut pass.new;
        let end = graph.push_merging_views(op, &inputs)?;
        let (mut source, mut chain) = (end, Vec::new());
        while let op @ (Op::Reshape(_) | Op::Transpose(_) | Op::Broadcast(_)) =
            &graph.node(source).op
            && chain.len() < LONGEST
            && (with_broadcasts || !matches!(op, Op::Broadcast(_)))
        {
            chain.insert(0, op);
            source = graph.node(source).inputs[0];
        }
        match shorter(graph.shape(source), &chain) {
            Some(factors) => spell(graph, source, &factors, end).map(Some),
            None => Ok(Some(end)),
        }
    })
}

/// The factors that the chain ends with, if one copy of those does less than the chain.
fn shorter(source: &[usize], chain: &[&Op]) -> Option<Vec<Factor>> {
    let mut view = Layout::dense(source);
    let mut factors = Vec::from_iter(view.axes().filter(|&(size, _)| size > 1));
    let (mut copies, mut ends_in_copy) = (0, false);
    for op in chain {
        ends_in_copy = false;
        match op {
            Op::Transpose(order) => {
                let axes = by_axis(factors, &view.shape)?;
                factors = order.iter().flat_map(|&axis| axes[axis].clone()).collect();
                view = view.transposed(order);
            }
            Op::Broadcast(shape) => {
                let mut axes = by_axis(factors, &view.shape)?;
                for axis in (0..shape.len()).filter(|&axis| shape[axis] != view.shape[axis]) {
                    axes[axis].push((shape[axis], 0));
                }
                (factors, view) = (axes.concat(), view.broadcast(shape));
            }
            Op::Reshape(shape) => {
                let same = view.reshaped(shape);
                ends_in_copy = same.is_none();
                copies += usize::from(ends_in_copy);
                view = same.unwrap_or_else(|| Layout::dense(shape));
            }
            _ => return None,
        }
    }
    // Rows that the copy broke up are whole again, and whatever reads them would copy once more.
    let step = view.axes().rfind(|&(size, _)| size > 1)?.1;
    let restores_rows = copies > 0 && factors.last()?.1 == 1 && step > 1;
    (ends_in_copy && copies > 1 || restores_rows).then_some(factors)
}

/// The factors of each axis of `shape`, cut where an axis ends inside one.
fn by_axis(mut factors: Vec<Factor>, shape: &[usize]) -> Option<Vec<Vec<Factor>>> {
    let mut axes = vec![Vec::new(); shape.len()];
    for (own, &size) in axes.iter_mut().zip(shape).rev() {
        let mut left = size;
        while left > 1 {
            let (size, stride) = factors.pop()?;
            let taken = size.min(left);
            if !size.is_multiple_of(taken) || !left.is_multiple_of(taken) {
                return None;
            }
            factors.extend((size > taken).then_some((size / taken, stride * taken as isize)));
            own.insert(0, (taken, stride));
            left /= taken;
        }
    }
    Some(axes)
}

/// These factors of `source` in the shape of `end`, or `end` itself if they are too many.
fn spell(graph: &mut Graph, source: Value, factors: &[Factor], end: Value) -> Result<Value> {
    if factors.len() > crate::limits::MAX_RANK {
        return Ok(end);
    }
    let (sizes, strides): (Vec<usize>, Vec<isize>) = factors.iter().copied().unzip();
    let distinct = Layout { shape: sizes.clone(), strides, offset: 0 }.unbroadcast();
    let order = distinct.order_by_stride();
    let x = graph.reshape(source, &distinct.transposed(&order).shape)?;
    let x = graph.transpose(x, &inverse(&order))?;
    let x = graph.broadcast(x, &sizes)?;
    let shape = graph.shape(end).to_vec();
    graph.reshape(x, &shape)
}

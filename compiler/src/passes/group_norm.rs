//! A group or instance norm of channels-last data, as reductions on the data where it lies.
//!
//! As one operation it would need its rows gathered by a copy, and would leave whatever follows it
//! channels-first.

use super::layout::{before_reshape, push_sunk, reshape};
use crate::Result;
use crate::ir::{BinaryOp, Graph, NormKind, Op, ReduceOp, UnaryOp, Value};

pub(super) fn in_place(
    graph: &mut Graph,
    kind: NormKind,
    epsilon: f32,
    inputs: &[Value],
) -> Result<Option<Value>> {
    let (rows, mut x) = (graph.shape(inputs[0]).to_vec(), before_reshape(graph, inputs[0]));
    let shape = graph.shape(x).to_vec();
    let is_plain =
        graph.as_number(inputs[1]) == Some(1.0) && graph.as_number(inputs[2]) == Some(0.0);
    // Squares could overflow in 16 bits.
    let suits = is_plain
        && graph.dtype(x).size() >= 4
        && matches!(&graph.node(x).op, Op::Transpose(order) if order.last() != order.iter().max());
    let Some(groups) = Groups::of(&shape, rows[rows.len() - 1]).filter(|_| suits) else {
        return Ok(None);
    };
    if kind == NormKind::Layer {
        let centre = groups.mean(graph, x)?;
        x = push_sunk(graph, Op::Binary(BinaryOp::Sub), &[x, centre], &shape)?;
    }
    let squares = push_sunk(graph, Op::Binary(BinaryOp::Mul), &[x, x], &shape)?;
    let variance = groups.mean(graph, squares)?;
    let variance = graph.binary_scalar(BinaryOp::Add, variance, epsilon)?;
    let (one, deviation) = (graph.scalar_like(x, 1), graph.unary(UnaryOp::Sqrt, variance)?);
    let factor = graph.div(one, deviation)?;
    let y = push_sunk(graph, Op::Binary(BinaryOp::Mul), &[x, factor], &shape)?;
    reshape(graph, y, &rows).map(Some)
}

/// A row of the norm is `size` neighbours along `axis`, with the whole of each later dimension.
struct Groups {
    axis: usize,
    size: usize,
}

impl Groups {
    /// The groups that make rows of this length, if they span later dimensions.
    fn of(shape: &[usize], mut row: usize) -> Option<Self> {
        for (axis, &size) in shape.iter().enumerate().rev() {
            if row < size || axis == 0 {
                return (size.is_multiple_of(row) && axis + 1 < shape.len())
                    .then_some(Self { axis, size: row });
            }
            row = row.is_multiple_of(size).then(|| row / size)?;
        }
        None
    }

    /// Each group's mean, repeated for its channels, so that what uses it runs along whole pixels.
    fn mean(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        let mut channels = graph.shape(x).to_vec();
        let axes = (self.axis + 1..channels.len()).collect();
        channels[self.axis + 1..].fill(1);
        let means = push_sunk(graph, Op::Reduce { op: ReduceOp::Mean, axes }, &[x], &channels)?;
        let grouped = [graph.ty(means).elements() / self.size, self.size];
        let means = reshape(graph, means, &grouped)?;
        let means = graph.reduce(ReduceOp::Mean, means, &[1], true)?;
        let means = graph.broadcast(means, &grouped)?;
        graph.reshape(means, &channels)
    }
}

//! Proves that a dimension is a batch: that padding it cannot change the real rows' answers.
//!
//! Being first in a shape is not enough, since a softmax or an attention may run along it.

use std::collections::BTreeSet;

use super::Extent;
use super::problems::refusal;
use crate::Error;
use crate::ir::{Graph, Node, Op, Tensor, Value};

/// Where the batch lies in a value: element `i` belongs to row `i / stride % size`.
type Stride = usize;

/// The rows of some value are mixed together, or cannot be followed.
struct Mixed;

pub(super) fn needs_consent(name: &str) -> Error {
    refusal(
        format!("`{name}` is not a batch, so padding it to the next size could change the answer"),
        format!(
            "add `pad = [{name}]` if the model masks the padding, or list exact sizes: `{name} = [..]`"
        ),
    )
}

/// Whether the dimension with this index, which has `size` in the graph, is a batch.
pub(super) fn is_batch(
    graph: &Graph,
    inputs: &[Vec<Extent>],
    dimension: usize,
    size: usize,
) -> bool {
    let mut rows = Rows { graph, size, strides: vec![None; graph.values().len()] };
    for (input, extents) in graph.inputs().iter().zip(inputs) {
        let is_batch = |extent: &Extent| *extent == Extent::Dimension(dimension);
        if extents.iter().skip(1).any(is_batch) {
            return false;
        }
        if extents.first().is_some_and(is_batch) {
            rows.strides[input.value.index()] = Some(graph.ty(input.value).elements() / size);
        }
    }
    let is_whole_rows = |rows: &Rows, value: Value| {
        rows.strides[value.index()].is_none_or(|stride| {
            graph.shape(value).first() == Some(&size) && stride * size == graph.ty(value).elements()
        })
    };
    rows.follow().is_ok()
        && graph.outputs().iter().all(|output| is_whole_rows(&rows, output.value))
        && graph.states().iter().all(|state| rows.strides[state.next.index()].is_none())
}

/// Whether two sizes of a model compute with the same single numbers. They do not if, say, each
/// row is divided by the number of rows.
pub(super) fn has_numbers_of(graph: &Graph, larger: &Graph) -> bool {
    let numbers = |graph: &Graph| -> BTreeSet<u64> {
        let uses = graph.use_counts();
        let constants =
            graph.values().filter(|x| uses[x.index()] > 0).filter_map(|x| graph.constant_of(x));
        let single = constants.map(Tensor::unbroadcast).filter(|tensor| tensor.elements() == 1);
        single.flat_map(|tensor| tensor.scalars()).map(|number| number.to_f64().to_bits()).collect()
    };
    numbers(larger).is_subset(&numbers(graph))
}

struct Rows<'a> {
    graph: &'a Graph,
    size: usize,
    /// For each value that depends on the batch, where that lies.
    strides: Vec<Option<Stride>>,
}

impl Rows<'_> {
    fn follow(&mut self) -> Result<(), Mixed> {
        let uses = self.graph.use_counts();
        for value in self.graph.values().filter(|value| uses[value.index()] > 0) {
            let node = self.graph.node(value);
            let mut found = None;
            for (position, &input) in node.inputs.iter().enumerate() {
                let Some(stride) = self.strides[input.index()] else { continue };
                let stride = self.through(node, position, stride)?;
                if found.replace(stride).is_some_and(|other| other != stride) {
                    return Err(Mixed);
                }
            }
            self.strides[value.index()] = self.strides[value.index()].or(found);
        }
        Ok(())
    }

    /// Where the batch of one operand lies in a node's result.
    fn through(&self, node: &Node, operand: usize, stride: Stride) -> Result<Stride, Mixed> {
        if let Op::Reshape(_) | Op::Bitcast(_) = node.op {
            return Ok(stride);
        }
        let shape = self.graph.shape(node.inputs[operand]);
        let below = |shape: &[usize], axis: usize| shape[axis + 1..].iter().product::<usize>();
        let holds = |&axis: &usize| {
            let step = below(shape, axis);
            step > 0
                && stride.is_multiple_of(step)
                && shape[axis].is_multiple_of(stride / step * self.size)
        };
        let axis = (0..shape.len()).find(holds).ok_or(Mixed)?;
        let moved = self.destination(node, operand, axis).ok_or(Mixed)?;
        if node.ty.shape[moved] != shape[axis] {
            return Err(Mixed);
        }
        Ok(stride / below(shape, axis) * below(&node.ty.shape, moved))
    }

    /// The axis of the result that an axis of an operand becomes, if its positions stay apart.
    fn destination(&self, node: &Node, operand: usize, axis: usize) -> Option<usize> {
        let rank = self.graph.rank(node.inputs[operand]);
        let stays = match &node.op {
            Op::Transpose(order) => return order.iter().position(|&from| from == axis),
            &Op::Gather { axis: along } if operand == 1 => return Some(along + axis),
            &Op::Gather { axis: along } if axis > along => {
                return Some(axis + node.ty.rank() - rank);
            }
            Op::Gather { axis: along } | Op::Concat(along) => axis != *along,
            Op::Slice { starts, steps, .. } => starts[axis] == 0 && steps[axis] == 1,
            Op::Reduce { axes, .. } => !axes.contains(&axis),
            Op::Scan(_) | Op::Sort { .. } | Op::Softmax { .. } | Op::Norm { .. } => axis + 1 < rank,
            Op::MatMul => axis + 1 + operand != rank,
            Op::Conv { .. } | Op::Pool { .. } => operand == 0 && axis == 0,
            Op::Attention { .. } => axis == 0,
            Op::Broadcast(_) => true,
            other => other.is_elementwise(),
        };
        stays.then_some(axis)
    }
}

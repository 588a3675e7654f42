//! Local algebra, and computing each value once.
//!
//! Afterwards a constant stands on the right of a commutative operation, and elementwise work is
//! done before a broadcast and not after it.

use std::collections::HashMap;

use super::rebuild;
use crate::Result;
use crate::ir::{
    BinaryOp, DType, Graph, Op, PoolKind, ReduceOp, Tensor, UnaryOp, Value, WindowAxis,
    mask_and_spans,
};

pub(super) fn simplify(graph: &Graph) -> Result<Graph> {
    let simplified = rebuild(graph, |pass, value| {
        let inputs = pass.inputs(value);
        let node = pass.old.node(value);
        let simpler = rewrite(&mut pass.new, &node.op, &inputs)?;
        simpler.map(|simpler| pass.new.broadcast(simpler, &node.ty.shape)).transpose()
    })?;
    share_equal_nodes(&simplified)
}

/// Something simpler that broadcasts to the same result.
fn rewrite(graph: &mut Graph, op: &Op, inputs: &[Value]) -> Result<Option<Value>> {
    Ok(Some(match (op, inputs) {
        _ if op.is_elementwise() => {
            let distinct: Vec<Value> = inputs.iter().map(|&x| without_repeats(graph, x)).collect();
            elementwise(graph, op, &distinct)?
        }
        (Op::Broadcast(_), &[x]) => without_repeats(graph, x),
        (Op::Gather { axis }, &[data, indices]) => {
            return gather_as_view(graph, *axis, data, indices);
        }
        (Op::Reduce { op, axes }, &[x])
            if !op.gives_index() && axes.iter().all(|&axis| graph.shape(x)[axis] == 1) =>
        {
            x
        }
        (Op::Reduce { op, axes }, &[x]) => return reduce_by_runs(graph, *op, axes, x),
        (Op::Pool { kind, window }, &[x]) if covers_input(window, graph.shape(x)) => {
            let op = if *kind == PoolKind::Max { ReduceOp::Max } else { ReduceOp::Sum };
            graph.push(Op::Reduce { op, axes: (1..=window.len()).collect() }, &[x])?
        }
        (Op::Attention { .. }, [_, _, _, _, ..]) => {
            let [mask, spans] = mask_and_spans(inputs, |&x| graph.dtype(x));
            let mask = mask.map(|&mask| without_repeats(graph, mask));
            let mask = mask.filter(|&mask| graph.as_number(mask) != Some(0.0));
            let operands = inputs[..3].iter().chain(&mask).chain(spans);
            graph.push(op.clone(), &Vec::from_iter(operands.copied()))?
        }
        _ => return Ok(None),
    }))
}

/// Reduces axes that are not neighbours in turn, since a kernel takes one run of them without a copy.
fn reduce_by_runs(
    graph: &mut Graph,
    op: ReduceOp,
    axes: &[usize],
    mut x: Value,
) -> Result<Option<Value>> {
    let shape = graph.shape(x).to_vec();
    let runs = axes.chunk_by(|&a, &b| shape[a + 1..b].iter().all(|&size| size == 1));
    // A partial result would be rounded to 16 bits.
    if runs.clone().count() < 2 || matches!(graph.dtype(x), DType::F16 | DType::BF16) {
        return Ok(None);
    }
    for run in runs {
        x = graph.push(Op::Reduce { op, axes: run.to_vec() }, &[x])?;
    }
    Ok(Some(x))
}

fn covers_input(window: &[WindowAxis], shape: &[usize]) -> bool {
    let covers = |(axis, &size): (&WindowAxis, &usize)| {
        *axis == WindowAxis { stride: axis.stride, ..WindowAxis::new(size) }
    };
    window.iter().zip(&shape[1..]).all(covers)
}

/// `x`, with each dimension that only repeats shrunk to size 1.
fn without_repeats(graph: &mut Graph, x: Value) -> Value {
    match &graph.node(x).op {
        Op::Broadcast(_) => graph.node(x).inputs[0],
        Op::Constant(tensor) => {
            let distinct = (0..tensor.shape().len()).fold(tensor.unbroadcast(), shrink_if_repeated);
            if distinct.shape() == tensor.shape() { x } else { graph.constant(distinct) }
        }
        _ => x,
    }
}

/// Exporters write out masks and zeros in full, so look at the elements and not only the strides.
fn shrink_if_repeated(tensor: Tensor, axis: usize) -> Tensor {
    const MOST_COMPARED: usize = 1 << 22;
    if tensor.shape()[axis] < 2 || tensor.elements() > MOST_COMPARED {
        return tensor;
    }
    let first = tensor.narrowed(axis, 0..1);
    let repeats = first == tensor.narrowed(axis, 1..2) && first.broadcast(tensor.shape()) == tensor;
    if repeats { first } else { tensor }
}

fn elementwise(graph: &mut Graph, op: &Op, inputs: &[Value]) -> Result<Value> {
    match (op, inputs) {
        (Op::Binary(op), &[a, b]) if op.is_commutative() && graph.constant_of(a).is_some() => {
            binary(graph, *op, b, a)
        }
        (Op::Binary(op), &[a, b]) => binary(graph, *op, a, b),
        (Op::Select, &[condition, a, b]) => match graph.as_number(condition) {
            Some(flag) => Ok(if flag != 0.0 { a } else { b }),
            None => match graph.as_unary(UnaryOp::Not, condition) {
                Some(opposite) => graph.select(opposite, b, a),
                None => graph.select(condition, a, b),
            },
        },
        (Op::Cast(dtype), &[x]) => graph.cast(x, *dtype),
        _ => graph.push(op.clone(), inputs),
    }
}

/// Only rules that leave every finite result as it was: `x / 3` is not `x * (1 / 3)`.
fn binary(graph: &mut Graph, op: BinaryOp, a: Value, b: Value) -> Result<Value> {
    use BinaryOp::*;
    let dtype = graph.dtype(a);
    match (op, graph.as_number(b)) {
        (Add | Sub | Or | Xor, Some(0.0)) | (Mul | Div | Pow, Some(1.0)) => Ok(a),
        (And, Some(1.0)) if dtype == DType::Bool => Ok(a),
        (Pow, Some(2.0)) => graph.mul(a, a),
        (Pow, Some(3.0)) => {
            let square = graph.mul(a, a)?;
            graph.mul(square, a)
        }
        (Sub, _) if dtype.is_float() && graph.constant_of(b).is_some() => {
            let negated = graph.unary(UnaryOp::Neg, b)?;
            graph.add(a, negated)
        }
        _ => graph.binary(op, a, b),
    }
}

/// A gather at known, evenly spaced indices is a slice.
fn gather_as_view(
    graph: &mut Graph,
    axis: usize,
    data: Value,
    indices: Value,
) -> Result<Option<Value>> {
    let Some(known) = graph.constant_of(indices).map(Tensor::unbroadcast) else { return Ok(None) };
    let shape = graph.shape(data).to_vec();
    let length = shape[axis] as i64;
    let in_range = |index: i64| if index < 0 { index + length } else { index }.clamp(0, length - 1);
    let mut positions = known.scalars().map(|index| in_range(index.to_i64())).peekable();
    let Some(first) = positions.next() else { return Ok(None) };
    let step = positions.peek().map_or(1, |second| second - first);
    if !positions.zip(1..).all(|(position, count)| position == first + count * step) {
        return Ok(None);
    }
    let slice = match step {
        0 => graph.slice(data, axis as isize, first as usize, 1, 1)?,
        _ => graph.slice(data, axis as isize, first as usize, known.elements(), step as isize)?,
    };
    let taken = if step == 0 { vec![1; known.shape().len()] } else { known.shape().to_vec() };
    graph.reshape(slice, &[&shape[..axis], &taken, &shape[axis + 1..]].concat()).map(Some)
}

/// Replaces each node by the first that has the same operation and operands.
fn share_equal_nodes(graph: &Graph) -> Result<Graph> {
    /// Larger constants are not worth comparing: the weight blob stores equal ones once anyway.
    const MOST_COMPARED: usize = 1 << 14;
    let mut first_of: HashMap<(String, Vec<Value>, bytes::Bytes), Value> = HashMap::new();
    rebuild(graph, |pass, value| {
        let (node, inputs) = (pass.old.node(value), pass.inputs(value));
        let (operation, contents) = match &node.op {
            Op::If(_) | Op::Loop(_) | Op::Custom(_) | Op::Forest(_) => return Ok(None),
            Op::Constant(tensor) if tensor.is_packed() => return Ok(None),
            Op::Constant(tensor) => match tensor.unbroadcast() {
                distinct if distinct.elements() > MOST_COMPARED => return Ok(None),
                distinct => (format!("{} {:?}", node.ty, distinct.shape()), distinct.to_bytes()),
            },
            op => (format!("{op:?} {}", node.config), bytes::Bytes::new()),
        };
        let key = (operation, inputs, contents);
        if let Some(&first) = first_of.get(&key) {
            return Ok(Some(first));
        }
        let copy = pass.new.push_merging_views(&node.op, &key.1)?;
        first_of.insert(key, copy);
        Ok(Some(copy))
    })
}

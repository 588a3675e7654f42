//! Moves transposes and reshapes later, until they meet their opposites and cancel.
//!
//! Each convolution is built between two transposes, so this is what leaves a network
//! channels-last throughout. It also brings a product and the operations after it to one shape.

use super::Rebuild;
use crate::Result;
use crate::ir::{Graph, Layout, Op, Tensor, Value};

pub(super) fn sink_views(pass: &mut Rebuild<'_>, value: Value) -> Result<Option<Value>> {
    let (node, inputs) = (pass.old.node(value), pass.inputs(value));
    let graph = &mut pass.new;
    match &node.op {
        Op::Reshape(shape) => reshape(graph, inputs[0], shape).map(Some),
        Op::Transpose(order) => transpose(graph, inputs[0], order).map(Some),
        Op::Norm { kind, epsilon } => super::group_norm::in_place(graph, *kind, *epsilon, &inputs),
        op => past_transpose(graph, op, &inputs, &node.ty.shape),
    }
}

/// The order that undoes `order`.
pub(super) fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    inverse
}

fn permuted<T: Copy>(values: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&axis| values[axis]).collect()
}

/// A value as a view of the one before its transpose, or else of itself.
fn stored(graph: &Graph, x: Value) -> (Value, Layout) {
    match &graph.node(x).op {
        Op::Transpose(order) => {
            let source = graph.node(x).inputs[0];
            (source, Layout::dense(graph.shape(source)).transposed(order))
        }
        _ => (x, Layout::dense(graph.shape(x))),
    }
}

/// The one spelling of a rearranged view: a reshape and then a transpose, either only if needed.
fn spell(graph: &mut Graph, source: Value, layout: &Layout) -> Result<Value> {
    let order = layout.order_by_stride();
    let x = graph.reshape(source, &permuted(&layout.shape, &order))?;
    graph.transpose(x, &inverse(&order))
}

fn transpose(graph: &mut Graph, x: Value, order: &[usize]) -> Result<Value> {
    if graph.constant_of(x).is_some() {
        return graph.transpose(x, order);
    }
    let (source, layout) = stored(graph, x);
    spell(graph, source, &layout.transposed(order))
}

pub(super) fn before_reshape(graph: &Graph, x: Value) -> Value {
    if let Op::Reshape(_) = graph.node(x).op { graph.node(x).inputs[0] } else { x }
}

pub(super) fn reshape(graph: &mut Graph, x: Value, shape: &[usize]) -> Result<Value> {
    let (source, layout) = stored(graph, before_reshape(graph, x));
    match layout.reshaped(shape) {
        Some(layout) => spell(graph, source, &layout),
        None => match merged_in_storage_order(&layout, shape) {
            Some((order, merged)) => {
                let x = graph.transpose(before_reshape(graph, x), &order)?;
                let x = graph.reshape(x, &permuted(shape, &merged))?;
                graph.transpose(x, &inverse(&merged))
            }
            None => graph.reshape(x, shape),
        },
    }
}

/// A reshape that joins an image's dimensions across a transpose, as a channel or pixel shuffle
/// does, has to copy. This gives the order of the old and of the new dimensions for a copy that
/// keeps innermost what was innermost, so that the image stays channels-last.
fn merged_in_storage_order(layout: &Layout, shape: &[usize]) -> Option<(Vec<usize>, Vec<usize>)> {
    let mut axes = 0..layout.shape.len();
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for &size in shape {
        let (mut group, mut elements) = (Vec::new(), 1);
        while elements < size {
            group.push(axes.next()?);
            elements *= layout.shape[group[group.len() - 1]];
        }
        groups.push(Some(group).filter(|_| elements == size)?);
    }
    let least_stride = |group: &Vec<usize>| {
        group.iter().filter(|&&axis| layout.shape[axis] > 1).map(|&axis| layout.strides[axis]).min()
    };
    let strides = groups.iter().map(|group| least_stride(group).unwrap_or(0)).collect();
    let merged = Layout { shape: shape.to_vec(), strides, offset: 0 }.order_by_stride();
    let order = merged.iter().flat_map(|&group| groups[group].clone()).chain(axes).collect();
    let channels_last =
        shape.len() >= 4 && merged.iter().rfind(|&&axis| shape[axis] > 1) == Some(&1);
    channels_last.then_some((order, merged))
}

/// The transpose that most of `operands` end in. Constants can take any.
fn common_order(graph: &Graph, operands: impl Iterator<Item = Value>) -> Option<Vec<usize>> {
    let computed: Vec<&Op> =
        operands.map(|x| &graph.node(x).op).filter(|op| !matches!(op, Op::Constant(_))).collect();
    let first = computed.iter().find(|op| matches!(op, Op::Transpose(_)))?;
    match first {
        Op::Transpose(order)
            if 2 * computed.iter().filter(|op| *op == first).count() > computed.len() =>
        {
            Some(order.clone())
        }
        _ => None,
    }
}

/// `op` applied before its operands' transpose, for a result of `shape`.
fn past_transpose(
    graph: &mut Graph,
    op: &Op,
    inputs: &[Value],
    shape: &[usize],
) -> Result<Option<Value>> {
    let voters = inputs.iter().copied();
    let order = match op {
        _ if op.is_elementwise() => {
            common_order(graph, voters.filter(|&x| graph.shape(x) == shape))
        }
        Op::Gather { .. } if graph.rank(inputs[1]) == 1 => common_order(graph, voters.take(1)),
        Op::Concat(_) | Op::Reduce { .. } | Op::Slice { .. } | Op::Broadcast(_) => {
            common_order(graph, voters)
        }
        _ => return Ok(None),
    };
    let Some(order) = order else { return past_reshape(graph, op, inputs, shape) };
    let order = match op {
        Op::Broadcast(_) => beside_repeated(&order, graph.shape(inputs[0]), shape),
        _ => order,
    };
    let back = inverse(&order);
    let op = match op {
        Op::Gather { axis } => Op::Gather { axis: order[*axis] },
        Op::Concat(axis) => Op::Concat(order[*axis]),
        Op::Broadcast(shape) => Op::Broadcast(permuted(shape, &back)),
        Op::Reduce { op, axes } => Op::Reduce {
            op: *op,
            axes: (0..order.len()).filter(|&axis| axes.contains(&back[axis])).collect(),
        },
        Op::Slice { starts, steps, shape } => Op::Slice {
            starts: permuted(starts, &back),
            steps: permuted(steps, &back),
            shape: permuted(shape, &back),
        },
        elementwise => elementwise.clone(),
    };
    let mut operands = inputs.to_vec();
    let moved = if matches!(op, Op::Gather { .. }) { 1 } else { operands.len() };
    for operand in &mut operands[..moved] {
        *operand = transpose(graph, *operand, &back)?;
    }
    let y = match past_reshape(graph, &op, &operands, &permuted(shape, &back))? {
        Some(y) => y,
        None => graph.push(op, &operands)?,
    };
    transpose(graph, y, &order).map(Some)
}

/// Stores each dimension that a broadcast makes right after the one before it, which an upsampling
/// then joins it to. The innermost dimension stays where it is.
fn beside_repeated(order: &[usize], from: &[usize], to: &[usize]) -> Vec<usize> {
    let mut stored = inverse(order);
    let innermost = stored.iter().copied().rfind(|&axis| from[axis] > 1);
    for axis in (1..to.len()).filter(|&axis| from[axis] < to[axis] && from[axis - 1] > 1) {
        if innermost != Some(axis - 1) {
            stored.retain(|&other| other != axis);
            let before = stored.iter().position(|&other| other == axis - 1);
            stored.insert(before.expect("it is a dimension") + 1, axis);
        }
    }
    inverse(&stored)
}

/// An elementwise `op` applied before the reshape that all its computed operands end in.
fn past_reshape(
    graph: &mut Graph,
    op: &Op,
    inputs: &[Value],
    shape: &[usize],
) -> Result<Option<Value>> {
    let source = |graph: &Graph, x: Value| match &graph.node(x).op {
        Op::Reshape(to) if to == shape => Some(graph.node(x).inputs[0]),
        _ => None,
    };
    let Some(first) = inputs.iter().find_map(|&x| source(graph, x)).filter(|_| op.is_elementwise())
    else {
        return Ok(None);
    };
    let before = graph.shape(first).to_vec();
    let mut operands = Vec::new();
    for &x in inputs {
        let constant = graph.constant_of(x).and_then(|it| regrouped(&it.broadcast(shape), &before));
        match (constant, source(graph, x)) {
            (Some(tensor), _) => operands.push(graph.constant(tensor.unbroadcast())),
            (None, Some(x)) if graph.shape(x) == before => operands.push(x),
            _ => return Ok(None),
        }
    }
    let y = push_sunk(graph, op.clone(), &operands, &before)?;
    reshape(graph, y, shape).map(Some)
}

/// A constant under another shape, if that is a view of it or repeats one row, as the bias of a
/// transposed convolution does for each phase.
fn regrouped(tensor: &Tensor, shape: &[usize]) -> Option<Tensor> {
    const LONGEST_ROW: usize = 1 << 14;
    tensor.try_reshaped(shape).or_else(|| {
        let (columns, sizes) = (*shape.last().filter(|&&it| it <= LONGEST_ROW)?, tensor.shape());
        let outer =
            (0..sizes.len()).find(|&at| sizes[at..].iter().product::<usize>() == columns)?;
        let is_row = tensor.unbroadcast().shape()[..outer].iter().all(|&size| size == 1);
        let row = (0..outer).fold(tensor.clone(), |row, axis| row.narrowed(axis, 0..1));
        is_row.then(|| row.reshaped(&[columns]).broadcast(shape))
    })
}

/// `op`, for a result of `shape`, before whichever views it can pass.
pub(super) fn push_sunk(
    graph: &mut Graph,
    op: Op,
    inputs: &[Value],
    shape: &[usize],
) -> Result<Value> {
    match past_transpose(graph, &op, inputs, shape)? {
        Some(y) => Ok(y),
        None => graph.push(op, inputs),
    }
}

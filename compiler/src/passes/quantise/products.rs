//! Recognises the products, sums and tables that can work on codes.

use super::convolutions;
use super::weights::Codes;
use crate::ir::terms::largest;
use crate::ir::{
    BinaryOp, DType, Graph, Grid, Op, PoolKind, ReduceOp, Scalar, Tensor, Value, WindowAxis,
};
use crate::{Result, Target};

/// A longer sum of products of codes could overflow `i32`.
const LONGEST_SUM: usize = (i32::MAX / (255 * 255)) as usize;

/// Something on codes that gives the result of `op`, if there is one.
pub(super) fn recognise(
    graph: &mut Graph,
    op: &Op,
    inputs: &[Value],
    target: &Target,
) -> Result<Option<Value>> {
    match (op, inputs) {
        (Op::MatMul | Op::Conv { .. }, &[a, b]) if graph.dtype(a) == DType::I32 => {
            integer_product(graph, op, [a, b], target)
        }
        (Op::MatMul | Op::Conv { .. }, &[a, b]) => real_product(graph, op, [a, b], target),
        (Op::Pool { kind: PoolKind::Sum, window }, &[x]) => window_sums(graph, window, x),
        // A GPU spreads one long sum over many threads, which a window cannot.
        (&Op::Reduce { op, ref axes }, &[x]) if matches!(target, Target::Cpu(_)) => {
            total(graph, op, axes, x)
        }
        (&Op::Gather { axis }, &[table, indices]) => look_up(graph, axis, table, indices),
        (Op::Cast(DType::F32), &[x]) => match convolutions::float_sums(graph, x) {
            None => corrected_in_floats(graph, x),
            sums => Ok(sums),
        },
        _ => Ok(None),
    }
}

/// The axis of a product's right factor along which its results lie, and the length of each sum.
pub(super) fn columns_and_depth(op: &Op, right: &[usize]) -> (usize, usize) {
    match op {
        Op::MatMul => (right.len() - 1, right[right.len() - 2]),
        _ => (0, right[1..].iter().product()),
    }
}

fn quantised(op: &Op, zeros: [i32; 2]) -> Op {
    match op {
        Op::Conv { window, groups } => {
            Op::QuantisedConv { window: window.clone(), groups: *groups, zeros }
        }
        _ => Op::QuantisedMatMul { zeros },
    }
}

fn real_product(
    graph: &mut Graph,
    op: &Op,
    [a, b]: [Value; 2],
    target: &Target,
) -> Result<Option<Value>> {
    let (axis, depth) = columns_and_depth(op, graph.shape(b));
    let Some((a, left)) = graph.as_dequantised(a).filter(|_| depth <= LONGEST_SUM) else {
        return Ok(None);
    };
    let weights = graph.constant_of(b).and_then(|weights| Codes::of_reals(weights, axis));
    let (b, zeros, scales) = match (weights, graph.as_dequantised(b)) {
        (Some((Codes { codes, zeros }, scales)), _) => (graph.constant(codes), zeros, scales),
        (_, Some((b, right))) => (b, vec![right.zero], vec![right.scale]),
        _ => return Ok(None),
    };
    let right = graph.dtype(b);
    let is_mixed = left.dtype != right && (left.dtype.is_float() || right.is_float());
    if is_mixed || zeros != [0] && convolutions::suits_floats(op, graph.shape(b), target) {
        return Ok(None);
    }
    let sums = multiply(graph, op, (a, left.zero), (b, &zeros))?;
    let sums =
        corrected_in_floats(graph, sums)?.map_or_else(|| graph.cast(sums, DType::F32), Ok)?;
    let scales: Vec<f32> = scales.iter().map(|scale| scale * left.scale).collect();
    let scales = graph.constant(Tensor::new(&[scales.len()], &scales));
    graph.mul(sums, scales).map(Some)
}

/// The sums of a product whose right factor has one zero, or one for each column.
fn multiply(
    graph: &mut Graph,
    op: &Op,
    (a, zero): (Value, i32),
    (b, zeros): (Value, &[i32]),
) -> Result<Value> {
    if let [other] = *zeros {
        return graph.push(quantised(op, [zero, other]), &[a, b]);
    }
    // Each column's zero counts once for every term of its row.
    let groups = if let Op::Conv { groups, .. } = op { *groups } else { 1 };
    let mut shape = graph.shape(b).to_vec();
    shape[columns_and_depth(op, graph.shape(b)).0] = groups;
    let ones = graph.constant(Tensor::splat(DType::I8, &shape, 1));
    let mut rows = graph.push(quantised(op, [zero, 0]), &[a, ones])?;
    if groups > 1 {
        rows = graph.repeat_each(rows, -1, zeros.len() / groups)?;
    }
    let zeros = graph.constant(Tensor::new(&[zeros.len()], zeros));
    let excess = graph.mul(rows, zeros)?;
    let sums = graph.push(quantised(op, [zero, 0]), &[a, b])?;
    graph.sub(sums, excess)
}

/// An `i32` tensor that is 8-bit codes less a zero.
pub(super) struct Centred {
    pub codes: Value,
    pub zero: i32,
    /// A further zero, which is known only at run time.
    pub late_zero: Option<Value>,
    /// Whether there is none, or it had the codes' own type, so that some code stands for 0.
    pub has_zero_code: bool,
}

fn centred(graph: &mut Graph, x: Value, reach: usize) -> Result<Option<Centred>> {
    let node = graph.node(x).clone();
    let (cast, zero) = match (&node.op, &node.inputs[..]) {
        (op, &[source]) if op.is_view() && reach > 0 => {
            let Some(found) = centred(graph, source, reach - 1)? else { return Ok(None) };
            let codes = graph.push_merging_views(op, &[found.codes])?;
            return Ok(Some(Centred { codes, ..found }));
        }
        (Op::Binary(BinaryOp::Sub), &[cast, zero]) if graph.ty(zero).elements() == 1 => {
            (cast, Some(zero))
        }
        _ => (x, None),
    };
    let (Op::Cast(_), &[codes]) = (&graph.node(cast).op, &graph.node(cast).inputs[..]) else {
        return Ok(None);
    };
    let known = zero.and_then(|zero| graph.as_number(zero));
    let grid = Grid { dtype: graph.dtype(codes), scale: 1.0, zero: known.unwrap_or(0.0) as i32 };
    let (codes, Grid { zero: held, .. }) = graph.before_recoding(codes, grid);
    let late_zero = zero.filter(|_| known.is_none());
    let has_zero_code =
        late_zero.is_none_or(|zero| convolutions::cast_from(graph, zero) == grid.dtype);
    let found = Centred { codes, zero: held, late_zero, has_zero_code };
    Ok((grid.dtype.is_integer() && grid.is_valid()).then_some(found))
}

fn integer_product(
    graph: &mut Graph,
    op: &Op,
    [a, b]: [Value; 2],
    target: &Target,
) -> Result<Option<Value>> {
    const FARTHEST: usize = 8;
    let Some(left) = centred(graph, a, FARTHEST)? else { return Ok(None) };
    let axis = columns_and_depth(op, graph.shape(b)).0;
    let weights = graph.constant_of(b).and_then(|weights| Codes::of_integers(weights, axis));
    let (right, zeros) = match (weights, centred(graph, b, FARTHEST)?) {
        (Some(Codes { codes, zeros }), _) => (graph.constant(codes), zeros),
        (_, Some(Centred { codes, zero, late_zero: None, .. })) => (codes, vec![zero]),
        _ => return Ok(None),
    };
    let is_plain = left.late_zero.is_none() && zeros == [0];
    let is_known = left.has_zero_code && graph.constant_of(b).is_some();
    if !is_plain && is_known && convolutions::suits_floats(op, graph.shape(b), target) {
        return convolutions::on_floats(graph, op, &left, b).map(Some);
    }
    let (op, codes) = &convolutions::padded(graph, op, &left)?;
    let sums = multiply(graph, op, (*codes, left.zero), (right, &zeros))?;
    let Some(zero) = left.late_zero else { return Ok(Some(sums)) };
    let (totals, zero) = (product_of_ones(graph, op, a, b)?, graph.reshape(zero, &[])?);
    let excess = graph.mul(totals, zero)?;
    graph.sub(sums, excess).map(Some)
}

/// Something that broadcasts to the product that `a` would give if it were all ones.
fn product_of_ones(graph: &mut Graph, op: &Op, a: Value, b: Value) -> Result<Value> {
    let Op::Conv { window, .. } = op else { return graph.reduce(ReduceOp::Sum, b, &[-2], true) };
    let taps = graph.reduce(ReduceOp::Sum, b, &[-1], true)?;
    // Only padding makes one position differ from another.
    let length = |(axis, &size): (&WindowAxis, &usize)| match axis.before + axis.after {
        0 => axis.reach(),
        _ => size,
    };
    let lengths = window.iter().zip(&graph.shape(a)[1..]).map(length);
    let shape: Vec<usize> = [1].into_iter().chain(lengths).chain([1]).collect();
    let ones = graph.constant(Tensor::splat(DType::I32, &shape, 1));
    graph.push(Op::Conv { window: window.clone(), groups: 1 }, &[ones, taps])
}

/// Sums and their integer corrections, each cast to `f32` first, so that an epilogue can take them,
/// if that rounds no more than casting the result would.
fn corrected_in_floats(graph: &mut Graph, x: Value) -> Result<Option<Value>> {
    /// A bias, and a correction for each factor's zero.
    const MOST_TERMS: usize = 3;
    let (mut sums, mut terms) = (x, Vec::new());
    while let Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub)) = graph.node(sums).op
        && terms.len() < MOST_TERMS
    {
        terms.push((op, graph.node(sums).inputs[1]));
        sums = graph.node(sums).inputs[0];
    }
    if !matches!(graph.node(sums).op, Op::QuantisedMatMul { .. } | Op::QuantisedConv { .. }) {
        return Ok(None);
    }
    // Under this bound the terms are exact, and too small to cancel a sum that is not.
    if terms.iter().map(|&(_, term)| reach(graph, term, 6)).sum::<f64>() > f64::from(1 << 23) {
        return Ok(None);
    }
    let mut y = graph.cast(sums, DType::F32)?;
    for (op, term) in terms.into_iter().rev() {
        let term = match graph.as_binary(BinaryOp::Mul, term) {
            Some((a, b)) => {
                let (a, b) = (graph.cast(a, DType::F32)?, graph.cast(b, DType::F32)?);
                graph.mul(a, b)?
            }
            None => graph.cast(term, DType::F32)?,
        };
        y = graph.binary(op, y, term)?;
    }
    Ok(Some(y))
}

/// A bound on the magnitude of an integer correction, from this many operations before it.
fn reach(graph: &Graph, x: Value, depth: usize) -> f64 {
    let (node, dtype) = (graph.node(x), graph.dtype(x));
    let operand = |at: usize| reach(graph, node.inputs[at], depth - 1);
    let any = largest(&[Scalar::lowest(dtype), Scalar::highest(dtype)].map(Scalar::to_f64));
    any.min(match &node.op {
        Op::Constant(tensor) => largest(&tensor.unbroadcast().to_f64s()),
        _ if depth == 0 => any,
        Op::Binary(BinaryOp::Mul) => operand(0) * operand(1),
        Op::Binary(BinaryOp::Add | BinaryOp::Sub) => operand(0) + operand(1),
        Op::Reduce { op: ReduceOp::Sum, axes } => axes
            .iter()
            .fold(operand(0), |sum, &axis| sum * graph.shape(node.inputs[0])[axis] as f64),
        Op::QuantisedMatMul { zeros } | Op::QuantisedConv { zeros, .. } => {
            let product =
                if matches!(node.op, Op::QuantisedConv { .. }) { &node.op } else { &Op::MatMul };
            let terms = columns_and_depth(product, graph.shape(node.inputs[1])).1;
            terms as f64 * 255.0 * (operand(1) + f64::from(zeros[1].abs()))
        }
        op if op.is_view() || matches!(op, Op::Cast(_)) => operand(0),
        _ => any,
    })
}

/// A pool's sums, as a depthwise convolution with weights of 1.
fn window_sums(graph: &mut Graph, window: &[WindowAxis], x: Value) -> Result<Option<Value>> {
    let taps: Vec<usize> = window.iter().map(|axis| axis.size).collect();
    let count = taps.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
    let usable = |(_, grid): &(Value, Grid)| grid.dtype.is_integer() && count <= LONGEST_SUM;
    let Some((codes, grid)) = graph.as_dequantised(x).filter(usable) else { return Ok(None) };
    let groups = graph.shape(x)[window.len() + 1];
    let ones = graph.constant(Tensor::splat(DType::I8, &[&[groups], &taps[..], &[1]].concat(), 1));
    let op = Op::QuantisedConv { window: window.to_vec(), groups, zeros: [grid.zero, 0] };
    let sums = graph.push(op, &[codes, ones])?;
    let sums = graph.cast(sums, DType::F32)?;
    graph.binary_scalar(BinaryOp::Mul, sums, grid.scale).map(Some)
}

/// A sum or a mean over neighbouring axes with channels after them, as one window.
fn total(graph: &mut Graph, op: ReduceOp, axes: &[usize], x: Value) -> Result<Option<Value>> {
    let mut shape = graph.shape(x).to_vec();
    let (ReduceOp::Sum | ReduceOp::Mean, Some(&first), Some((codes, grid))) =
        (op, axes.first(), graph.as_dequantised(x))
    else {
        return Ok(None);
    };
    let end = axes[axes.len() - 1] + 1;
    let [outer, length, inner] = [&shape[..first], &shape[first..end], &shape[end..]]
        .map(|sizes| sizes.iter().product::<usize>());
    if end - first != axes.len() || inner < 2 || length == 0 {
        return Ok(None);
    }
    let codes = graph.reshape(codes, &[outer, length, 1, inner])?;
    let column = graph.push(Op::Dequantise(grid), &[codes])?;
    let Some(sums) = window_sums(graph, &[length, 1].map(WindowAxis::new), column)? else {
        return Ok(None);
    };
    let count = if op == ReduceOp::Mean { length } else { 1 };
    let result = graph.binary_scalar(BinaryOp::Div, sums, count)?;
    shape[first..end].fill(1);
    graph.reshape(result, &shape).map(Some)
}

/// Takes rows from a quantised table, and dequantises only those.
fn look_up(graph: &mut Graph, axis: usize, table: Value, indices: Value) -> Result<Option<Value>> {
    let found = graph.constant_of(table).and_then(|table| Codes::of_reals(table, axis));
    let Some((Codes { codes, zeros }, scales)) = found.filter(|(codes, _)| codes.zeros.len() == 1)
    else {
        return Ok(None);
    };
    let grid = Grid { dtype: codes.dtype(), scale: scales[0], zero: zeros[0] };
    let mut shape = vec![1; codes.shape().len()];
    let codes = graph.constant(codes);
    let rows = graph.push(Op::Gather { axis }, &[codes, indices])?;
    if scales.len() == 1 && grid.is_valid() {
        return graph.push(Op::Dequantise(grid), &[rows]).map(Some);
    }
    shape[axis] = scales.len();
    let scales = graph.constant(Tensor::new(&shape, &scales));
    let scales = graph.push(Op::Gather { axis }, &[scales, indices])?;
    let units = graph.push(Op::Dequantise(Grid { scale: 1.0, ..grid }), &[rows])?;
    graph.mul(units, scales).map(Some)
}

//! Choices among numbers that lie within rounding of each other.

use super::elements::{edited, numbers};
use super::estimate::Estimate;
use super::rivals::MOST_OUTCOMES;
use crate::graph::eval::suppress;
use crate::ir::{BinaryOp, DType, Graph, Op, ReduceOp, Tensor, UnaryOp, Value};

/// A miss needs an error this far out and a tie this far away at once, so less will do than for an
/// output.
const CAUTION: f64 = 2.0;

/// Whether the result is a comparison or a position.
pub(super) fn is_choice(op: &Op) -> bool {
    match op {
        Op::Binary(op) => op.is_comparison(),
        Op::Reduce { op, .. } => op.gives_index(),
        _ => matches!(op, Op::Sort { .. } | Op::Suppress { .. }),
    }
}

/// Whether this selects by the sign of a number between two that are zero with it, as a leaky ReLU
/// does. A near tie then changes nothing.
pub(super) fn is_seamless(graph: &Graph, select: Value) -> bool {
    fn vanishes(graph: &Graph, y: Value, x: Value, depth: usize) -> bool {
        use UnaryOp::{Expm1, Neg, Tanh};
        let node = graph.node(y);
        let operands = match node.op {
            _ if y == x || graph.as_number(y) == Some(0.0) => return true,
            _ if depth == 0 => return false,
            Op::Binary(BinaryOp::Mul) => &node.inputs[..],
            Op::Binary(BinaryOp::Div) | Op::Unary(Expm1 | Neg | Tanh) => &node.inputs[..1],
            _ => return false,
        };
        operands.iter().any(|&operand| vanishes(graph, operand, x, depth - 1))
    }
    let node = graph.node(select);
    let (Op::Select, &[condition, a, b]) = (&node.op, &node.inputs[..]) else { return false };
    let compared = [BinaryOp::Lt, BinaryOp::Le].map(|op| graph.as_binary(op, condition));
    compared.into_iter().flatten().flat_map(|(x, y)| [(x, y), (y, x)]).any(|(x, zero)| {
        graph.as_number(zero) == Some(0.0) && [a, b].iter().all(|&y| vanishes(graph, y, x, 4))
    })
}

/// The other results that a choice could have, and whether they are only a sample of them.
pub(super) fn rivals(op: &Op, operands: &[&Estimate], chosen: &Tensor) -> (Vec<Tensor>, bool) {
    match *op {
        Op::Sort { descending, keep } => {
            ranks(operands[0], operands[0].value.shape().len() - 1, descending, keep, chosen)
        }
        Op::Reduce { op, ref axes } => {
            ranks(operands[0], axes[0], op == ReduceOp::ArgMax, 1, chosen)
        }
        // One close call changes all that follows it, so the trials are followed whole.
        Op::Suppress { keep } => {
            let trials = operands.iter().map(|x| x.trials.len()).max().unwrap_or(0);
            let kept = |at| suppress(&Vec::from_iter(operands.iter().map(|x| x.trial(at))), keep);
            ((0..trials).map(kept).collect(), true)
        }
        _ => (vec![flipped(operands[0], operands[1], chosen)], false),
    }
}

/// A comparison with each close one reversed.
fn flipped(a: &Estimate, b: &Estimate, flags: &Tensor) -> Tensor {
    let spread = |x: &Tensor| numbers(&x.broadcast(flags.shape()));
    let [(a, near_a), (b, near_b)] = [a, b].map(|x| (spread(&x.value), spread(&radii(x))));
    let is_close = |&(at, _): &(usize, f64)| {
        let near = near_a[at] + near_b[at];
        near == f64::INFINITY || near > 0.0 && (a[at] - b[at]).abs() <= near
    };
    let close = numbers(flags).into_iter().enumerate().filter(is_close);
    edited(flags, close.map(|(at, flag)| (at, 1.0 - flag)))
}

fn radii(x: &Estimate) -> Tensor {
    Tensor::from_scalars(DType::F32, x.value.shape(), x.radii(CAUTION))
}

/// For the first `keep` places of each row along `axis`, the positions that could come there.
fn ranks(
    x: &Estimate,
    axis: usize,
    descending: bool,
    keep: usize,
    chosen: &Tensor,
) -> (Vec<Tensor>, bool) {
    let shape = x.value.shape();
    let order: Vec<usize> = (0..shape.len()).filter(|&it| it != axis).chain([axis]).collect();
    let [values, radii] = [x.value.clone(), radii(x)].map(|x| numbers(&x.transposed(&order)));
    let (mut changes, mut is_sample) = (vec![Vec::new(); MOST_OUTCOMES], false);
    let rows = values.chunks(shape[axis]).zip(radii.chunks(shape[axis]));
    for (row, (values, radii)) in rows.enumerate() {
        let key = |at: usize| {
            let value = if values[at].is_nan() { f64::INFINITY } else { values[at] };
            if descending { -value } else { value }
        };
        let mut sorted: Vec<usize> = (0..values.len()).collect();
        sorted.sort_by(|&a, &b| key(a).total_cmp(&key(b)));
        // The latest that any number up to each place could be, and the earliest that any from it on.
        let end = |at: usize, way: f64| match radii[at] {
            f64::INFINITY => way * f64::INFINITY,
            radius => key(at) + way * radius,
        };
        let (mut late, mut early): (Vec<f64>, Vec<f64>) =
            sorted.iter().map(|&at| (end(at, 1.0), end(at, -1.0))).unzip();
        (1..late.len()).for_each(|place| late[place] = late[place].max(late[place - 1]));
        (1..early.len())
            .rev()
            .for_each(|place| early[place - 1] = early[place - 1].min(early[place]));
        for place in 0..keep {
            let first = late.partition_point(|&it| it <= early[place]).min(place);
            let last = early.partition_point(|&it| it < late[place]).max(place + 1);
            let (close, listed) = (&sorted[first..last], (last - first).min(MOST_OUTCOMES));
            is_sample |= listed < close.len();
            for (at, changes) in changes[..listed].iter_mut().enumerate().filter(|_| listed > 1) {
                let position = close[at * (close.len() - 1) / (listed - 1)];
                changes.push((row * keep + place, position as f64));
            }
        }
    }
    changes.retain(|changes| !changes.is_empty());
    (changes.into_iter().map(|changes| edited(chosen, changes)).collect(), is_sample)
}

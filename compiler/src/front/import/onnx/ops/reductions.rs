//! Reductions, running totals and softmax.

use super::Operator::{self, One};
use super::{as_matrix, line, reshape_like, signed, size_of};
use crate::Result;
use crate::import::formula::{formula, widened};
use crate::import::onnx::node::Node;
use crate::ir::{BinaryOp, Combine, DType, Graph, ReduceOp, UnaryOp, Value};

pub(super) fn find(name: &str) -> Option<Operator> {
    use ReduceOp::{ArgMax, ArgMin, Max, Min, Product, Sum};
    Some(One(match name {
        "ReduceSum" => |g, node| reduce(g, node, |g, x, axes| g.reduce(Sum, x, axes, true)),
        "ReduceProd" => |g, node| reduce(g, node, |g, x, axes| g.reduce(Product, x, axes, true)),
        "ReduceMin" => |g, node| reduce(g, node, |g, x, axes| g.reduce(Min, x, axes, true)),
        "ReduceMax" => |g, node| reduce(g, node, |g, x, axes| g.reduce(Max, x, axes, true)),
        "ReduceMean" => |g, node| reduce(g, node, mean),
        "ReduceL1" => |g, node| reduce(g, node, sum_of_sizes),
        "ReduceSumSquare" => |g, node| reduce(g, node, sum_of_squares),
        "ReduceL2" => |g, node| reduce(g, node, length),
        "ReduceLogSum" => |g, node| {
            reduce(g, node, |g, x, axes| {
                let x = real(g, x)?;
                g.reduce(Sum, x, axes, true).and_then(|sum| g.unary(UnaryOp::Log, sum))
            })
        },
        "ReduceLogSumExp" => |g, node| reduce(g, node, log_sum_exp),
        "ArgMin" => |g, node| position(g, node, ArgMin),
        "ArgMax" => |g, node| position(g, node, ArgMax),
        "CumSum" => |g, node| running(g, node, Combine::Add, 0),
        "CumProd" => |g, node| running(g, node, Combine::Mul, 1),
        "Softmax" => |g, node| by_row(g, node, Graph::softmax),
        "LogSoftmax" => |g, node| by_row(g, node, Graph::log_softmax),
        "Hardmax" => |g, node| by_row(g, node, hard_max),
        _ => return None,
    }))
}

/// Shrinks these axes to size 1, and may widen the elements.
type Reduction = fn(&mut Graph, Value, &[isize]) -> Result<Value>;

fn reduce(g: &mut Graph, node: &Node, reduction: Reduction) -> Result<Value> {
    let x = node.input(0)?;
    let mut axes = signed(&node.list(g, "axes", 1)?.unwrap_or_default());
    if !node.get("noop_with_empty_axes", false)? && axes.is_empty() {
        axes.extend(0..g.rank(x) as isize);
    }
    axes = axes.iter().map(|&axis| Ok(g.axis(x, axis)? as isize)).collect::<Result<_>>()?;
    axes.sort_unstable();
    axes.dedup();
    let reduced = reduction(g, x, &axes)?;
    let reduced = g.cast(reduced, g.dtype(x))?;
    if node.get("keepdims", true)? { Ok(reduced) } else { g.squeeze(reduced, &axes) }
}

/// `x` in a floating-point type with room for sums.
fn real(g: &mut Graph, x: Value) -> Result<Value> {
    if g.dtype(x).is_float() { widened(g, x) } else { g.cast(x, DType::F64) }
}

fn mean(g: &mut Graph, x: Value, axes: &[isize]) -> Result<Value> {
    if g.dtype(x).is_float() {
        return g.reduce(ReduceOp::Mean, x, axes, true);
    }
    let count: usize = axes.iter().map(|&axis| g.shape(x)[axis as usize]).product();
    let x = g.cast(x, if g.dtype(x) == DType::U64 { DType::U64 } else { DType::I64 })?;
    let sum = g.reduce(ReduceOp::Sum, x, axes, true)?;
    g.binary_scalar(BinaryOp::Div, sum, count)
}

pub(super) fn sum_of_sizes(g: &mut Graph, x: Value, axes: &[isize]) -> Result<Value> {
    let sizes = widened(g, x).and_then(|x| g.unary(UnaryOp::Abs, x))?;
    g.reduce(ReduceOp::Sum, sizes, axes, true)
}

fn sum_of_squares(g: &mut Graph, x: Value, axes: &[isize]) -> Result<Value> {
    let x = widened(g, x)?;
    let squares = g.mul(x, x)?;
    g.reduce(ReduceOp::Sum, squares, axes, true)
}

pub(super) fn length(g: &mut Graph, x: Value, axes: &[isize]) -> Result<Value> {
    let x = real(g, x)?;
    let sum = sum_of_squares(g, x, axes)?;
    g.unary(UnaryOp::Sqrt, sum)
}

fn log_sum_exp(g: &mut Graph, x: Value, axes: &[isize]) -> Result<Value> {
    let x = real(g, x)?;
    let greatest = g.reduce(ReduceOp::Max, x, axes, true)?;
    let shift = formula(g, [greatest], |[top]| top.when(top.abs().lt(f64::INFINITY), 0.0))?;
    let powers = formula(g, [x, shift], |[x, shift]| (x - shift).exp())?;
    let sum = g.reduce(ReduceOp::Sum, powers, axes, true)?;
    formula(g, [sum, shift], |[sum, shift]| sum.log() + shift)
}

fn position(g: &mut Graph, node: &Node, op: ReduceOp) -> Result<Value> {
    let (x, axis, keep) = (node.input(0)?, node.get("axis", 0)?, node.get("keepdims", true)?);
    if !node.get("select_last_index", false)? {
        return g.reduce(op, x, &[axis], keep);
    }
    let (size, flipped) = (size_of(g, x, axis)?, g.flip(x, axis)?);
    let from_end = g.reduce(op, flipped, &[axis], keep)?;
    formula(g, [from_end], |[from_end]| size as f64 - 1.0 - from_end)
}

fn running(g: &mut Graph, node: &Node, op: Combine, identity: i64) -> Result<Value> {
    let (x, axis) = (node.input(0)?, node.scalar(g, 1)?.to_i64() as isize);
    let is_reversed = node.get("reverse", false)?;
    let orient = |g: &mut Graph, x| if is_reversed { g.flip(x, axis) } else { Ok(x) };
    let mut terms = orient(g, x)?;
    if node.get("exclusive", false)? {
        let identity = g.scalar_like(x, identity);
        let shifted = g.pad_constant(terms, axis, 1, 0, identity)?;
        terms = g.narrow(shifted, axis, 0..size_of(g, x, axis)?)?;
    }
    let terms = widened(g, terms)?;
    let totals = g.scan(op, terms, axis)?;
    let totals = g.cast(totals, g.dtype(x))?;
    orient(g, totals)
}

type RowFunction = fn(&mut Graph, Value, isize) -> Result<Value>;

fn by_row(g: &mut Graph, node: &Node, function: RowFunction) -> Result<Value> {
    let axis = node.get("axis", if node.opset < 13 { 1 } else { -1 })?;
    along_rows(g, node.input(0)?, axis, node.opset, function)
}

/// Before opset 13, a row is everything from the axis on.
pub(super) fn along_rows(
    g: &mut Graph,
    x: Value,
    axis: isize,
    opset: i64,
    function: RowFunction,
) -> Result<Value> {
    let axis = g.axis(x, axis)?;
    if opset >= 13 || axis == g.rank(x) - 1 {
        return function(g, x, axis as isize);
    }
    let rows = as_matrix(g, x, axis)?;
    let rows = function(g, rows, 1)?;
    reshape_like(g, rows, x)
}

fn hard_max(g: &mut Graph, x: Value, axis: isize) -> Result<Value> {
    let (winner, axis) = (g.reduce(ReduceOp::ArgMax, x, &[axis], true)?, g.axis(x, axis)?);
    let positions = g.iota(&line(g.rank(x), axis, g.shape(x)[axis]), axis)?;
    let wins = g.equal(positions, winner)?;
    g.cast(wins, g.dtype(x))
}

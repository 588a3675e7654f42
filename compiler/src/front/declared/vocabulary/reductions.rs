//! Reductions, and operations on whole rows.

use super::{Call, Operation};
use crate::Result;
use crate::declared::interpreter::Flow;
use crate::declared::problems::refusal;
use crate::declared::value::Val;
use crate::ir::{BinaryOp, Combine, DType, Graph, ReduceOp, UnaryOp, Value};

const ALONG: &str = "x axis|axes|dim keepdim";
const SPREAD: &str = "x axis|axes|dim keepdim correction";

pub(super) const OPERATIONS: &[Operation] = &[
    Operation("sum", ALONG, |call| reduce(call, widened, ReduceOp::Sum)),
    Operation("prod", ALONG, |call| reduce(call, widened, ReduceOp::Product)),
    Operation("mean", ALONG, |call| reduce(call, |_, x| Ok(x), ReduceOp::Mean)),
    Operation("max|amax", ALONG, |call| extreme(call, ReduceOp::Max, "maximum")),
    Operation("min|amin", ALONG, |call| extreme(call, ReduceOp::Min, "minimum")),
    Operation("any", ALONG, |call| reduce(call, |g, x| g.cast(x, DType::Bool), ReduceOp::Max)),
    Operation("all", ALONG, |call| reduce(call, |g, x| g.cast(x, DType::Bool), ReduceOp::Min)),
    Operation("argmax", ALONG, |call| position(call, ReduceOp::ArgMax)),
    Operation("argmin", ALONG, |call| position(call, ReduceOp::ArgMin)),
    Operation("var", SPREAD, |call| variance(call).map(Val::Tensor)),
    Operation("std", SPREAD, |call| {
        let variance = variance(call)?;
        call.give(|graph| graph.unary(UnaryOp::Sqrt, variance))
    }),
    // PyTorch's second parameter is the power, so an axis by position would be misread.
    Operation("norm", "x p axis|axes|dim keepdim", |call| {
        let ((x, axes, keep), power) = (reduced(call)?, call.or("p", 2.0)?);
        call.give(|graph| length(graph, x, power, &axes, keep))
    }),
    Operation("normalize", "x p axis|dim eps", normalize),
    Operation("softmax", "x axis|dim", |call| rows(call, Graph::softmax)),
    Operation("log_softmax", "x axis|dim", |call| rows(call, Graph::log_softmax)),
    Operation("cumsum", "x axis|dim", |call| {
        rows(call, |graph, x, axis| {
            let x = widened(graph, x)?;
            graph.scan(Combine::Add, x, axis)
        })
    }),
    Operation("topk|top_k", "x k axis|dim largest", |call| {
        let (x, k, axis) = (call.x()?, call.get("k")?, call.or("axis", -1)?);
        let largest = call.or("largest", true)?;
        let (values, indices) = call.build(|graph| graph.top_k(x, axis, k, largest))?;
        Ok(Val::tensors(&[values, indices]))
    }),
];

/// The operand, the axes (by default, all) and whether they stay.
fn reduced(call: &mut Call) -> Flow<(Value, Vec<isize>, bool)> {
    let x = call.x()?;
    let all = (0..call.shape(x).len() as isize).collect();
    Ok((x, call.or("axis", all)?, call.or("keepdim", false)?))
}

/// Integers and flags are totalled as `i64`, as in PyTorch.
fn widened(graph: &mut Graph, x: Value) -> Result<Value> {
    let is_wide = graph.dtype(x).is_float() || graph.dtype(x) == DType::U64;
    if is_wide { Ok(x) } else { graph.cast(x, DType::I64) }
}

fn reduce(
    call: &mut Call,
    prepare: fn(&mut Graph, Value) -> Result<Value>,
    op: ReduceOp,
) -> Flow<Val> {
    let (x, axes, keep) = reduced(call)?;
    call.give(|graph| {
        let x = prepare(graph, x)?;
        graph.reduce(op, x, &axes, keep)
    })
}

fn extreme(call: &mut Call, op: ReduceOp, pairwise: &str) -> Flow<Val> {
    if let Some(Val::Tensor(_) | Val::Float(_)) = call.optional("axis")? {
        let message = format!("`{}` takes the axes to reduce", call.callee);
        return Err(
            call.reject("axis", refusal(message, format!("`{pairwise}` compares two values")))
        );
    }
    reduce(call, |_, x| Ok(x), op)
}

/// The index of the extreme along an axis, or among all the elements.
fn position(call: &mut Call, op: ReduceOp) -> Flow<Val> {
    let (axis, keep) = (call.optional("axis")?, call.or("keepdim", false)?);
    call.map(|graph, x| {
        if let Some(axis) = axis {
            return graph.reduce(op, x, &[axis], keep);
        }
        let flat = graph.reshape_inferring(x, &[-1])?;
        let index = graph.reduce(op, flat, &[0], false)?;
        graph.with_rank(index, if keep { graph.rank(x) } else { 0 })
    })
}

fn variance(call: &mut Call) -> Flow<Value> {
    let ((x, axes, keep), correction) = (reduced(call)?, call.or("correction", 1.0)?);
    call.build(|graph| {
        let mean = graph.reduce(ReduceOp::Mean, x, &axes, true)?;
        let count = graph.ty(x).elements() as f64 / graph.ty(mean).elements() as f64;
        let deviation = graph.sub(x, mean)?;
        let squares = graph.mul(deviation, deviation)?;
        let biased = graph.reduce(ReduceOp::Mean, squares, &axes, keep)?;
        graph.binary_scalar(BinaryOp::Mul, biased, count / (count - correction).max(0.0))
    })
}

/// The sum of the magnitudes if `power` is 1, and the Euclidean length if it is 2.
fn length(graph: &mut Graph, x: Value, power: f64, axes: &[isize], keep: bool) -> Result<Value> {
    if power == 1.0 {
        let magnitudes = graph.unary(UnaryOp::Abs, x)?;
        return graph.reduce(ReduceOp::Sum, magnitudes, axes, keep);
    }
    if power != 2.0 {
        return Err(refusal(
            format!("`p` is 1 or 2, not {power}"),
            "an axis is named: `axis = -1`",
        ));
    }
    let squares = graph.mul(x, x)?;
    let sum = graph.reduce(ReduceOp::Sum, squares, axes, keep)?;
    graph.unary(UnaryOp::Sqrt, sum)
}

fn normalize(call: &mut Call) -> Flow<Val> {
    let (power, axis, epsilon) = (call.or("p", 2.0)?, call.or("axis", 1)?, call.or("eps", 1e-12)?);
    call.map_floats(|graph, x| {
        let length = length(graph, x, power, &[axis], true)?;
        let length = graph.binary_scalar(BinaryOp::Max, length, epsilon)?;
        graph.div(x, length)
    })
}

fn rows(call: &mut Call, apply: fn(&mut Graph, Value, isize) -> Result<Value>) -> Flow<Val> {
    let axis = call.or("axis", -1)?;
    call.map(|graph, x| apply(graph, x, axis))
}

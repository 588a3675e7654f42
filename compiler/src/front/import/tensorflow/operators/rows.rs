//! Reductions, products and norms.

use super::arithmetic::operand;
use super::{Call, Single};
use crate::error::ensure;
use crate::import::einsum::einsum;
use crate::ir::{BinaryOp, Combine, DType, Graph, ReduceOp, Value};
use crate::{BatchNorm, Result};

pub const OPERATORS: &[(&str, Single)] = &[
    ("All", |graph, call| reduce(graph, call, ReduceOp::Min)),
    ("Any", |graph, call| reduce(graph, call, ReduceOp::Max)),
    ("ArgMax", |graph, call| position_of(graph, call, ReduceOp::ArgMax)),
    ("ArgMin", |graph, call| position_of(graph, call, ReduceOp::ArgMin)),
    ("BatchMatMul", |graph, call| matmul(graph, call, ["adj_x", "adj_y"])),
    ("BatchMatMulV2", |graph, call| matmul(graph, call, ["adj_x", "adj_y"])),
    ("BatchMatMulV3", |graph, call| matmul(graph, call, ["adj_x", "adj_y"])),
    ("BiasAdd", add_bias),
    ("Cumsum", running_sum),
    ("Einsum", |graph, call| einsum(graph, call.text("equation")?, call.inputs)),
    ("FusedBatchNorm", batch_norm),
    ("FusedBatchNormV2", batch_norm),
    ("FusedBatchNormV3", batch_norm),
    ("LogSoftmax", |graph, call| graph.log_softmax(operand(call)?, -1)),
    ("MatMul", |graph, call| matmul(graph, call, ["transpose_a", "transpose_b"])),
    ("Max", |graph, call| reduce(graph, call, ReduceOp::Max)),
    ("Mean", |graph, call| reduce(graph, call, ReduceOp::Mean)),
    ("Min", |graph, call| reduce(graph, call, ReduceOp::Min)),
    ("Prod", |graph, call| reduce(graph, call, ReduceOp::Product)),
    ("Softmax", |graph, call| graph.softmax(operand(call)?, -1)),
    ("Sum", |graph, call| reduce(graph, call, ReduceOp::Sum)),
];

fn reduce(graph: &mut Graph, call: &mut Call, op: ReduceOp) -> Result<Value> {
    let [x, axes] = call.operands()?;
    let (axes, keep_dims) = (call.axes(graph, axes)?, call.flag("keep_dims", false));
    if axes.is_empty() {
        return Ok(x);
    }
    let dtype = graph.dtype(x);
    if op != ReduceOp::Mean || dtype.is_float() {
        return graph.reduce(op, x, &axes, keep_dims);
    }
    let wide = graph.cast(x, if dtype.is_signed() { DType::I64 } else { DType::U64 })?;
    let sums = graph.reduce(ReduceOp::Sum, wide, &axes, keep_dims)?;
    let count = graph.ty(x).elements() / graph.ty(sums).elements().max(1);
    let means = graph.binary_scalar(BinaryOp::Div, sums, count)?;
    graph.cast(means, dtype)
}

fn position_of(graph: &mut Graph, call: &mut Call, op: ReduceOp) -> Result<Value> {
    let [x, axis] = call.operands()?;
    let positions = graph.reduce(op, x, &[call.axis(graph, axis)?], false)?;
    graph.cast(positions, call.dtype("output_type", DType::I64)?)
}

pub fn top_k(graph: &mut Graph, call: &mut Call) -> Result<Vec<Value>> {
    let [x, k] = call.operands()?;
    let (values, indices) = graph.top_k(x, -1, call.size(graph, k)?, true)?;
    Ok(vec![values, graph.cast(indices, call.dtype("index_type", DType::I32)?)?])
}

fn running_sum(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [mut x, axis] = call.operands()?;
    let (axis, reverse) = (call.axis(graph, axis)?, call.flag("reverse", false));
    if reverse {
        x = graph.flip(x, axis)?;
    }
    if call.flag("exclusive", false) {
        let (length, zero) = (graph.shape(x)[graph.axis(x, axis)?], graph.scalar_like(x, 0));
        let shifted = graph.pad_constant(x, axis, 1, 0, zero)?;
        x = graph.narrow(shifted, axis, 0..length)?;
    }
    let sums = graph.scan(Combine::Add, x, axis)?;
    if reverse { graph.flip(sums, axis) } else { Ok(sums) }
}

fn matmul(graph: &mut Graph, call: &mut Call, transposes: [&str; 2]) -> Result<Value> {
    let mut operands: [Value; 2] = call.operands()?;
    let dtype = call.dtype("Tout", graph.dtype(operands[0]))?;
    for (x, transpose) in operands.iter_mut().zip(transposes) {
        ensure!(graph.rank(*x) >= 2, "{} is not a matrix", graph.ty(*x));
        *x = graph.cast(*x, dtype)?;
        if call.flag(transpose, false) {
            *x = graph.swap_axes(*x, -1, -2)?;
        }
    }
    graph.matmul(operands[0], operands[1])
}

fn add_bias(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [x, bias] = call.operands()?;
    match call.channel_axis()? {
        1 => graph.per_channel(BinaryOp::Add, x, bias),
        _ => graph.add(x, bias),
    }
}

/// With `is_training`, the statistics are the batch's own. Keras writes a layer norm that way.
fn batch_norm(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [x, scale, bias, mut mean, mut variance] = call.operands()?;
    let (channels, dtype) = (call.channel_axis()?, graph.dtype(x));
    let x = graph.cast(x, graph.dtype(scale))?;
    let x = graph.move_axis(x, channels, 1)?;
    if call.flag("is_training", true) {
        let others: Vec<isize> = (0..graph.rank(x) as isize).filter(|&axis| axis != 1).collect();
        mean = graph.reduce(ReduceOp::Mean, x, &others, false)?;
        let deviations = graph.per_channel(BinaryOp::Sub, x, mean)?;
        let squares = graph.mul(deviations, deviations)?;
        variance = graph.reduce(ReduceOp::Mean, squares, &others, false)?;
    }
    let epsilon = call.float("epsilon", 1e-4);
    let y = graph.batch_norm(x, BatchNorm { mean, variance, scale, bias, epsilon })?;
    let y = graph.move_axis(y, 1, channels)?;
    graph.cast(y, dtype)
}

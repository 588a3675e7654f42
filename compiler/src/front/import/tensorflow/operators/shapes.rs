//! Constants, shape arithmetic, and operators that rearrange, join or split.

use super::arithmetic::{is_finite, operand};
use super::{Call, Single};
use crate::Result;
use crate::error::{bail, ensure};
use crate::import::tensorflow::call::{MAX_RESULTS, sizes};
use crate::import::tensorflow::checks::described;
use crate::import::tensorflow::tensor;
use crate::ir::{DType, Graph, Scalar, Tensor, Value};

const IDENTITY: Single = |_, call| operand(call);

pub const OPERATORS: &[(&str, Single)] = &[
    ("BroadcastTo", |graph, call| {
        call.operands().and_then(|[x, to]| broadcast(graph, call, x, to))
    }),
    ("CheckNumerics", check_numerics),
    ("ConcatV2", concat),
    ("Const", constant),
    ("EnsureShape", ensure_shape),
    ("ExpandDims", expand),
    ("Fill", |graph, call| call.operands().and_then(|[to, x]| broadcast(graph, call, x, to))),
    ("Identity", IDENTITY),
    ("OnesLike", |graph, call| filled_like(graph, operand(call)?, 1)),
    ("Pack", |graph, call| graph.stack(call.inputs, call.integer("axis", 0) as isize)),
    ("PlaceholderWithDefault", IDENTITY),
    ("PreventGradient", IDENTITY),
    ("Range", range),
    ("Rank", |graph, call| Ok(graph.scalar(DType::I32, graph.rank(operand(call)?)))),
    ("Reshape", reshape),
    ("ReverseV2", reverse),
    ("Shape", |graph, call| shape(graph, call, operand(call)?)),
    ("Size", size),
    ("Snapshot", IDENTITY),
    ("Squeeze", squeeze),
    ("StopGradient", IDENTITY),
    ("Tile", tile),
    ("Transpose", transpose),
    ("ZerosLike", |graph, call| filled_like(graph, operand(call)?, 0)),
];

fn constant(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [] = call.operands()?;
    let proto = call.required("value", |it| it.tensor.as_deref())?;
    Ok(graph.constant(tensor::read(proto, call.fill_budget)?))
}

fn check_numerics(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let (x, words) = (operand(call)?, call.text("message")?);
    let message = described("a value is NaN or infinite", Some(words.as_bytes()));
    is_finite(graph, x).and_then(|holds| graph.require(holds, message)).map(|()| x)
}

fn ensure_shape(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let (x, stated) = (operand(call)?, call.required("shape", |it| it.shape.as_ref())?);
    let (shape, sizes) = (graph.shape(x), Vec::from_iter(stated.dim.iter().map(|dim| dim.size)));
    let agrees = |(&size, &stated): (&usize, &i64)| stated < 0 || stated == size as i64;
    let fits = sizes.len() == shape.len() && shape.iter().zip(&sizes).all(agrees);
    ensure!(stated.unknown_rank || fits, "the shape must be {sizes:?}, but is {shape:?}");
    Ok(x)
}

fn filled_like(graph: &mut Graph, x: Value, value: u8) -> Result<Value> {
    Ok(graph.constant(Tensor::splat(graph.dtype(x), graph.shape(x), value)))
}

fn range(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [start, limit, step] = call.operands()?;
    let mut number = |x| Ok(call.known(graph, x)?.as_splat().unwrap_or(f64::NAN.into()));
    let bounds: [Result<Scalar>; 3] = [start, limit, step].map(&mut number);
    let [from, to, by] = bounds;
    let span = match (from?, to?) {
        (Scalar::Int(from), Scalar::Int(to)) => (to - from) as f64,
        (from, to) => to.to_f64() - from.to_f64(),
    };
    let count = (span / by?.to_f64()).ceil();
    ensure!(count.is_finite() && count >= 0.0, "its step never reaches its limit");
    let positions = graph.iota(&[count as usize], 0)?;
    let positions = graph.cast(positions, graph.dtype(start))?;
    let offsets = graph.mul(positions, step)?;
    graph.add(offsets, start)
}

pub fn shape(graph: &mut Graph, call: &Call, x: Value) -> Result<Value> {
    let (dtype, sizes) = (call.dtype("out_type", DType::I32)?, graph.shape(x).iter().copied());
    Ok(graph.constant(Tensor::from_scalars(dtype, &[graph.rank(x)], sizes)))
}

fn size(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    Ok(graph.scalar(call.dtype("out_type", DType::I32)?, graph.ty(operand(call)?).elements()))
}

fn broadcast(graph: &mut Graph, call: &mut Call, x: Value, shape: Value) -> Result<Value> {
    graph.broadcast(x, &call.sizes(graph, shape)?)
}

fn reshape(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [x, shape] = call.operands()?;
    graph.reshape_inferring(x, &call.integers(graph, shape)?)
}

fn expand(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [x, axis] = call.operands()?;
    graph.unsqueeze(x, &[call.axis(graph, axis)?])
}

fn squeeze(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let x = operand(call)?;
    let axes: Vec<isize> = match call.list("squeeze_dims") {
        [] => (0..).zip(graph.shape(x)).filter(|(_, size)| **size == 1).map(|it| it.0).collect(),
        given => given.iter().map(|&axis| axis as isize).collect(),
    };
    graph.squeeze(x, &axes)
}

fn transpose(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [x, order] = call.operands()?;
    let order = call.axes(graph, order)?.into_iter().map(|axis| graph.axis(x, axis));
    let order = order.collect::<Result<Vec<_>>>()?;
    graph.transpose(x, &order)
}

fn reverse(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [x, axes] = call.operands()?;
    call.axes(graph, axes)?.into_iter().try_fold(x, |x, axis| graph.flip(x, axis))
}

fn tile(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let [x, times] = call.operands()?;
    let times = call.sizes(graph, times)?;
    ensure!(times.len() == graph.rank(x), "cannot tile {:?} by {times:?}", graph.shape(x));
    (0..).zip(times).try_fold(x, |x, (axis, times)| graph.tile(x, axis, times))
}

fn concat(graph: &mut Graph, call: &mut Call) -> Result<Value> {
    let Some((&axis, parts)) = call.inputs.split_last() else { bail!("it has no inputs") };
    graph.concat(parts, call.axis(graph, axis)?)
}

pub fn unpack(graph: &mut Graph, call: &mut Call) -> Result<Vec<Value>> {
    let (x, axis) = (operand(call)?, call.integer("axis", 0) as isize);
    let (count, length) = (result_count(call, "num")?, graph.shape(x)[graph.axis(x, axis)?]);
    ensure!(count == length, "an axis of {length} does not unpack into {count}");
    (0..count).map(|position| graph.index(x, axis, position)).collect()
}

pub fn split(graph: &mut Graph, call: &mut Call) -> Result<Vec<Value>> {
    let [axis, x] = call.operands()?;
    let (axis, count) = (call.axis(graph, axis)?, result_count(call, "num_split")?);
    let length = graph.shape(x)[graph.axis(x, axis)?];
    pieces(graph, x, axis, &vec![length / count; count])
}

pub fn split_sized(graph: &mut Graph, call: &mut Call) -> Result<Vec<Value>> {
    let [x, lengths, axis] = call.operands()?;
    let (mut lengths, axis) = (call.integers(graph, lengths)?, call.axis(graph, axis)?);
    let count = result_count(call, "num_split")?;
    ensure!(lengths.len() == count, "{} lengths cannot give {count} results", lengths.len());
    if let Some(open) = lengths.iter().position(|&length| length == -1) {
        lengths[open] = 0;
        let others: usize = sizes(&lengths)?.iter().sum();
        lengths[open] = graph.shape(x)[graph.axis(x, axis)?].saturating_sub(others) as i64;
    }
    pieces(graph, x, axis, &sizes(&lengths)?)
}

fn result_count(call: &Call, attribute: &str) -> Result<usize> {
    let count = call.required(attribute, |it| it.integer)?;
    ensure!((1..=MAX_RESULTS as i64).contains(&count), "it cannot have {count} results");
    Ok(count as usize)
}

fn pieces(graph: &mut Graph, x: Value, axis: isize, lengths: &[usize]) -> Result<Vec<Value>> {
    let (whole, count) = (graph.shape(x)[graph.axis(x, axis)?], lengths.len());
    let fits = lengths.iter().sum::<usize>() == whole;
    ensure!(fits, "an axis of {whole} does not split into these {count} parts");
    let mut end = 0;
    let piece = |&length: &usize| {
        end += length;
        graph.narrow(x, axis, end - length..end)
    };
    lengths.iter().map(piece).collect()
}

//! The typing rule of each primitive.

use super::attributes::mask_and_spans;
use super::grid::{is_code, sum_type};
use super::{BinaryOp, DType, Graph, Loop, Op, ReduceOp, TensorType, UnaryOp, Value, Window};
use crate::error::{bail, ensure};
use crate::{Error, Result};

/// The type that `op` gives, or why it cannot take these operands.
pub(super) fn result_type(graph: &Graph, op: &Op, inputs: &[Value]) -> Result<TensorType> {
    if let (Op::Result(index), &[tuple]) = (op, inputs) {
        let results = graph.node(tuple).op.results().unwrap_or_default();
        ensure!(*index < results.len(), "there is no result {index} among {}", results.len());
        return Ok(results[*index].clone());
    }
    let is_tuple = |&x: &Value| matches!(graph.node(x).op, Op::If(_) | Op::Loop(_) | Op::Custom(_));
    ensure!(!inputs.iter().any(is_tuple), "a tuple is not a tensor; take one of its results");
    let types: Vec<&TensorType> = inputs.iter().map(|&input| graph.ty(input)).collect();
    let shaped = |like: &TensorType, shape: &[usize]| TensorType::new(like.dtype, shape);
    let miscounted =
        || Error::new(format!("`{}` cannot take {} operands", op.name(), inputs.len()));
    let one = || if let [x] = types[..] { Ok(x) } else { Err(miscounted()) };
    Ok(match op {
        Op::Constant(tensor) => {
            let [] = types[..] else { return Err(miscounted()) };
            tensor.ty()
        }
        Op::Unary(op) => unary(*op, one()?)?,
        Op::Binary(op) => {
            let [a, b] = types[..] else { return Err(miscounted()) };
            binary(*op, a, b)?
        }
        Op::Select => {
            let [condition, a, b] = types[..] else { return Err(miscounted()) };
            ensure!(condition.dtype == DType::Bool, "a condition must be bool, not {condition}");
            same_dtype(a, b)?;
            shaped(a, &broadcast(&condition.shape, &broadcast(&a.shape, &b.shape)?)?)
        }
        Op::Cast(dtype) => TensorType::new(*dtype, &one()?.shape[..]),
        Op::Quantise(grid) => {
            let x = one()?;
            ensure!(grid.is_valid() && x.dtype == DType::F32, "cannot quantise {x} to {grid}");
            TensorType::new(grid.dtype, &x.shape[..])
        }
        Op::Dequantise(grid) => {
            let x = one()?;
            ensure!(grid.is_valid() && x.dtype == grid.dtype, "cannot dequantise {x} from {grid}");
            TensorType::new(DType::F32, &x.shape[..])
        }
        Op::Rescale(rescale) => {
            let [x, multiplier, shift] = types[..] else { return Err(miscounted()) };
            let fits = rescale.takes(x.dtype) && [multiplier.dtype, shift.dtype] == [DType::I32; 2];
            ensure!(fits, "cannot rescale {x} by {multiplier} and {shift} with {rescale}");
            let shape = broadcast(&x.shape, &broadcast(&multiplier.shape, &shift.shape)?)?;
            TensorType::new(rescale.dtype, shape)
        }
        Op::CodeSoftmax(dtype) => {
            let [x, table] = types[..] else { return Err(miscounted()) };
            let fits = matches!(x.dtype, DType::U8 | DType::I8)
                && matches!(dtype, DType::U8 | DType::I8 | DType::I16)
                && matches!((table.dtype, &table.shape[..]), (DType::I32, [(1..)]));
            ensure!(fits, "a softmax of {x} by {table} cannot give {dtype}");
            row_length(x).map(|_| TensorType::new(*dtype, &x.shape[..]))?
        }
        Op::Check(_) => {
            let x = one()?;
            let fits = matches!(x.dtype, DType::Bool | DType::I32 | DType::I64);
            ensure!(fits, "a check takes bool, i32 or i64, not {x}; cast it first");
            x.clone()
        }
        Op::Bitcast(dtype) => {
            let x = one()?;
            let fits = dtype.bits() == x.dtype.bits() && *dtype != DType::Bool;
            ensure!(fits, "cannot read the bits of {} as {dtype}", x.dtype);
            TensorType::new(*dtype, &x.shape[..])
        }
        Op::Reshape(shape) => {
            let x = one()?;
            let result = shaped(x, shape);
            result.check()?;
            ensure!(result.elements() == x.elements(), "cannot reshape {:?} to {shape:?}", x.shape);
            result
        }
        Op::Transpose(order) => {
            let x = one()?;
            let permutes = order.len() == x.rank() && (0..x.rank()).all(|i| order.contains(&i));
            ensure!(permutes, "{order:?} is not an order of the dimensions of {:?}", x.shape);
            shaped(x, &order.iter().map(|&axis| x.shape[axis]).collect::<Vec<_>>())
        }
        Op::Slice { starts, steps, shape } => slice(one()?, starts, steps, shape)?,
        Op::Broadcast(shape) => {
            let x = one()?;
            let fills = broadcast(&x.shape, shape).is_ok_and(|result| result == *shape);
            ensure!(fills, "cannot broadcast {:?} to {shape:?}", x.shape);
            shaped(x, shape)
        }
        Op::Concat(axis) => {
            let [first, ref rest @ ..] = types[..] else { return Err(miscounted()) };
            concat(*axis, first, rest)?
        }
        Op::Reduce { op, axes } => reduce(*op, axes, one()?)?,
        Op::Scan(_) => {
            let x = one()?;
            row_length(x).map(|_| x.clone())?
        }
        Op::Sort { keep, .. } => {
            let x = one()?;
            ensure!(*keep <= row_length(x)?, "cannot take the top {keep} of {:?}", x.shape);
            TensorType::new(DType::I64, [&x.shape[..x.rank() - 1], &[*keep]].concat())
        }
        Op::Forest(forest) => {
            let x = one()?;
            let fits = x.dtype == forest.dtype && x.rank() == 2 && x.shape[1] >= forest.features;
            ensure!(fits, "the trees take rows of {} {}, not {x}", forest.features, forest.dtype);
            shaped(x, &[x.shape[0], forest.targets])
        }
        Op::Suppress { keep } => {
            let [boxes, scores, overlap, least] = types[..] else { return Err(miscounted()) };
            suppress(boxes, scores, [overlap, least], *keep)?
        }
        Op::Gather { axis } => {
            let [data, indices] = types[..] else { return Err(miscounted()) };
            ensure!(indices.dtype.is_integer(), "indices must be integers, not {indices}");
            ensure!(*axis < data.rank(), "{:?} has no axis {axis}", data.shape);
            ensure!(data.shape[*axis] > 0 || indices.elements() == 0, "cannot index into {data}");
            shaped(data, &[&data.shape[..*axis], &indices.shape, &data.shape[axis + 1..]].concat())
        }
        Op::Scatter(_) => {
            let [data, indices, updates] = types[..] else { return Err(miscounted()) };
            ensure!(indices.dtype.is_integer(), "indices must be integers, not {indices}");
            same_dtype(data, updates)?;
            let fits = data.rank() == 2
                && indices.rank() == 1
                && updates.shape == [indices.shape[0], data.shape[1]];
            ensure!(fits, "cannot scatter {updates} into {data} at {indices}");
            data.clone()
        }
        Op::Write { axis } => {
            let [target, update, spans] = types[..] else { return Err(miscounted()) };
            write(*axis, target, update, spans)?
        }
        Op::MatMul => {
            let [a, b] = types[..] else { return Err(miscounted()) };
            matmul(a, b)?
        }
        Op::Conv { window, groups } => {
            let [x, weight] = types[..] else { return Err(miscounted()) };
            conv(window, *groups, x, weight)?
        }
        Op::QuantisedMatMul { zeros } => {
            let [a, b] = types[..] else { return Err(miscounted()) };
            widened([a, b], *zeros).and_then(|[a, b]| matmul(&a, &b))?
        }
        Op::QuantisedConv { window, groups, zeros } => {
            let [x, weight] = types[..] else { return Err(miscounted()) };
            widened([x, weight], *zeros).and_then(|[x, w]| conv(window, *groups, &x, &w))?
        }
        Op::Pool { window, .. } => slide(window, one()?)?,
        Op::Softmax { .. } => {
            let x = one()?;
            float(x).and(row_length(x)).map(|_| x.clone())?
        }
        Op::Norm { .. } => {
            let [x, scale, bias] = types[..] else { return Err(miscounted()) };
            let row = shaped(x, &[float(x).and(row_length(x))?]);
            ensure!(*scale == row && *bias == row, "a norm of {x} needs a scale and bias of {row}");
            x.clone()
        }
        Op::Attention { .. } => {
            let [q, k, v, ref rest @ ..] = types[..] else { return Err(miscounted()) };
            let [mask, spans] = mask_and_spans(&types, |x| x.dtype);
            ensure!(mask.iter().chain(&spans).count() == rest.len(), "{}", miscounted());
            attention([q, k, v], mask.copied(), spans.copied())?
        }
        Op::If(branches) => {
            let [condition, ref captures @ ..] = types[..] else { return Err(miscounted()) };
            branch(branches, condition, captures)?
        }
        Op::Loop(repeat) => {
            let [_, _, ..] = types[..] else { return Err(miscounted()) };
            repeated(repeat, &types)?
        }
        Op::Custom(_) => tuple(),
        Op::Parameter | Op::Result(_) => return Err(miscounted()),
    })
}

fn tuple() -> TensorType {
    TensorType::new(DType::U8, [0])
}

fn same_dtype(a: &TensorType, b: &TensorType) -> Result<()> {
    ensure!(a.dtype == b.dtype, "the element types of {a} and {b} differ; cast one of them");
    Ok(())
}

fn float(x: &TensorType) -> Result<()> {
    ensure!(x.dtype.is_float(), "this needs floating-point elements, not {x}; cast it first");
    Ok(())
}

fn row_length(x: &TensorType) -> Result<usize> {
    ensure!(x.rank() > 0, "this needs at least one dimension, but {x} is a scalar");
    Ok(x.shape[x.rank() - 1])
}

fn broadcast(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let agree = a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| a == b || a == 1 || b == 1);
    ensure!(agree, "cannot broadcast {a:?} with {b:?}");
    Ok(a.iter().zip(b).map(|(&a, &b)| if a == 1 { b } else { a }).collect())
}

fn unary(op: UnaryOp, x: &TensorType) -> Result<TensorType> {
    let defined = match op {
        UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Sign => x.dtype != DType::Bool,
        UnaryOp::Not => !x.dtype.is_float(),
        _ => x.dtype.is_float(),
    };
    ensure!(defined, "`{}` is not defined on {}; cast it first", Op::Unary(op).name(), x.dtype);
    Ok(x.clone())
}

fn binary(op: BinaryOp, a: &TensorType, b: &TensorType) -> Result<TensorType> {
    use BinaryOp::*;
    same_dtype(a, b)?;
    let defined = match op {
        Add | Sub | Mul | Div | Rem | Pow => a.dtype != DType::Bool,
        And | Or | Xor => !a.dtype.is_float(),
        Shl | Shr => a.dtype.is_integer(),
        Min | Max | Eq | Lt | Le => true,
    };
    ensure!(defined, "`{}` is not defined on {}; cast it first", Op::Binary(op).name(), a.dtype);
    let dtype = if op.is_comparison() { DType::Bool } else { a.dtype };
    Ok(TensorType::new(dtype, broadcast(&a.shape, &b.shape)?))
}

fn slice(x: &TensorType, starts: &[usize], steps: &[isize], shape: &[usize]) -> Result<TensorType> {
    let inside = |axis: usize| {
        let first = starts[axis] as i128;
        let last = first + (shape[axis] as i128 - 1) * steps[axis] as i128;
        let size = x.shape[axis];
        steps[axis].unsigned_abs() <= size.max(1)
            && (shape[axis] == 0 || [first, last].iter().all(|at| (0..size as i128).contains(at)))
    };
    let ranks = [starts.len(), steps.len(), shape.len()];
    let fits = ranks == [x.rank(); 3] && (0..x.rank()).all(inside);
    ensure!(fits, "cannot take {shape:?} from {starts:?} in steps of {steps:?} out of {x}");
    Ok(TensorType::new(x.dtype, shape))
}

fn concat(axis: usize, first: &TensorType, rest: &[&TensorType]) -> Result<TensorType> {
    ensure!(axis < first.rank(), "{:?} has no axis {axis}", first.shape);
    let mut result = first.clone();
    for part in rest {
        same_dtype(first, part)?;
        let agree = part.rank() == first.rank()
            && (0..first.rank()).all(|i| i == axis || part.shape[i] == first.shape[i]);
        ensure!(agree, "cannot join {:?} and {:?} along axis {axis}", first.shape, part.shape);
        result.shape[axis] += part.shape[axis];
    }
    Ok(result)
}

fn suppress(
    boxes: &TensorType,
    scores: &TensorType,
    limits: [&TensorType; 2],
    keep: usize,
) -> Result<TensorType> {
    let fits = scores.rank() == 3
        && boxes.shape == [scores.shape[0], scores.shape[2], 4]
        && [boxes, scores].iter().all(|x| x.dtype == DType::F32);
    ensure!(
        fits,
        "suppression takes f32 boxes [b, n, 4] and scores [b, classes, n], not {boxes} and {scores}"
    );
    for limit in limits {
        let is_scalar = limit.dtype == DType::F32 && limit.rank() == 0;
        ensure!(is_scalar, "a threshold of suppression must be an f32 scalar, not {limit}");
    }
    ensure!(u32::try_from(scores.shape[2]).is_ok(), "{boxes} are too many boxes to suppress");
    Ok(TensorType::new(DType::I64, [scores.shape[0], scores.shape[1], keep]))
}

fn reduce(op: ReduceOp, axes: &[usize], x: &TensorType) -> Result<TensorType> {
    let valid = axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|&axis| axis < x.rank());
    ensure!(valid, "cannot reduce {:?} along {axes:?}", x.shape);
    let mut result = x.clone();
    axes.iter().for_each(|&axis| result.shape[axis] = 1);
    match op {
        ReduceOp::Mean => float(x)?,
        ReduceOp::Sum | ReduceOp::Product => {
            ensure!(x.dtype != DType::Bool, "cannot do arithmetic on {x}; cast it first");
        }
        ReduceOp::ArgMin | ReduceOp::ArgMax => {
            let one_axis = matches!(axes, &[axis] if x.shape[axis] > 0);
            ensure!(one_axis, "an index is taken along one non-empty axis, not {axes:?} of {x}");
            result.dtype = DType::I64;
        }
        ReduceOp::Min | ReduceOp::Max => {}
    }
    Ok(result)
}

fn matmul(a: &TensorType, b: &TensorType) -> Result<TensorType> {
    same_dtype(a, b)?;
    match (&a.shape[..], &b.shape[..]) {
        ([left @ .., m, k], [right @ .., depth, n]) if k == depth && a.dtype != DType::Bool => {
            Ok(TensorType::new(a.dtype, [broadcast(left, right)?, vec![*m, *n]].concat()))
        }
        _ => bail!("cannot multiply the matrices {a} and {b}"),
    }
}

/// The factors of a quantised product, in the type of its sums.
fn widened([a, b]: [&TensorType; 2], zeros: [i32; 2]) -> Result<[TensorType; 2]> {
    let agree = a.dtype == b.dtype || (a.dtype.is_integer() && b.dtype.is_integer());
    let is_wide = a.dtype == DType::I16 && i16::try_from(zeros[0]).is_ok();
    let valid = agree && (is_wide || is_code(a.dtype, zeros[0])) && is_code(b.dtype, zeros[1]);
    ensure!(valid, "{a} and {b} are not 8-bit factors with the zeros {zeros:?}");
    Ok([a, b].map(|factor| TensorType::new(sum_type(a.dtype), &factor.shape[..])))
}

fn slide(window: &Window, x: &TensorType) -> Result<TensorType> {
    let dimensions = window.len();
    ensure!((1..=3).contains(&dimensions), "a window has 1 to 3 dimensions, not {dimensions}");
    ensure!(x.rank() == dimensions + 2, "a {dimensions}-D window cannot slide over {x}");
    ensure!(x.dtype != DType::Bool, "a window cannot slide over {x}; cast it first");
    let mut result = x.clone();
    for (size, axis) in result.shape[1..].iter_mut().zip(window) {
        *size = axis.outputs(*size)?;
    }
    Ok(result)
}

fn conv(window: &Window, groups: usize, x: &TensorType, weight: &TensorType) -> Result<TensorType> {
    same_dtype(x, weight)?;
    let mut result = slide(window, x)?;
    let channels = row_length(x)?;
    let [outputs, taps @ .., per_group] = &weight.shape[..] else {
        bail!("{weight} is not the weight of a convolution");
    };
    ensure!(taps.iter().eq(window.iter().map(|axis| &axis.size)), "{weight} has another kernel");
    ensure!(
        groups > 0 && outputs % groups == 0 && per_group.checked_mul(groups) == Some(channels),
        "{groups} groups of {per_group} channels cannot turn {channels} channels into {outputs}"
    );
    result.shape[window.len() + 1] = *outputs;
    Ok(result)
}

/// Checks that `stored` has the type of `x`, or is 16-bit floats where that is `f32`.
fn stores(stored: &TensorType, x: &TensorType) -> Result<()> {
    match (stored.dtype, x.dtype) {
        (DType::F16 | DType::BF16, DType::F32) => Ok(()),
        _ => same_dtype(x, stored),
    }
}

fn fills(x: &TensorType, shape: &[usize]) -> bool {
    broadcast(&x.shape, shape).is_ok_and(|both| both == shape)
}

fn write(
    axis: usize,
    target: &TensorType,
    update: &TensorType,
    spans: &TensorType,
) -> Result<TensorType> {
    stores(target, update)?;
    let agree = |at: usize| at == axis || update.shape[at] == target.shape[at];
    let fits = axis < target.rank() && update.rank() == target.rank();
    ensure!(
        fits && (0..target.rank()).all(agree),
        "cannot write {update} into {target} along axis {axis}"
    );
    let entries = if axis == 0 { 1 } else { target.shape[0] };
    let fits = spans.dtype == DType::I32 && fills(spans, &[entries, 2]) && spans.shape[1] == 2;
    ensure!(fits, "{spans} does not give {entries} places to write at");
    Ok(target.clone())
}

fn attention(
    [q, k, v]: [&TensorType; 3],
    mask: Option<&TensorType>,
    spans: Option<&TensorType>,
) -> Result<TensorType> {
    float(q).and(stores(k, q)).and(stores(v, q))?;
    let (&[b, s, h, d], &[_, t, g, e]) = (&q.shape[..], &v.shape[..]) else {
        bail!("attention needs [batch, position, head, feature], not {q} and {v}");
    };
    let agree = k.shape == [b, t, g, d] && v.shape == [b, t, g, e] && t > 0 && d > 0;
    ensure!(agree && h.is_multiple_of(g), "the query {q}, key {k} and value {v} do not agree");
    if let Some(mask) = mask {
        let scores = [b, h, s, t];
        let fits = fills(mask, &scores) && mask.dtype == q.dtype;
        ensure!(fits, "the mask {mask} does not fit scores of {scores:?}");
    }
    if let Some(spans) = spans {
        let fits = fills(spans, &[b, s, 2]) && spans.shape[2] == 2;
        ensure!(fits, "the spans {spans} do not fit {b} rows of {s} queries");
    }
    Ok(TensorType::new(q.dtype, [b, s, h, e]))
}

fn takes(graph: &Graph, operands: &[&TensorType]) -> Result<()> {
    let inputs = graph.inputs().iter().map(|input| graph.ty(input.value));
    ensure!(inputs.eq(operands.iter().copied()), "a sub-graph's inputs differ from its operands");
    ensure!(graph.states().is_empty(), "a sub-graph cannot have state, or draw random numbers");
    Ok(())
}

fn gives(graph: &Graph) -> Vec<&TensorType> {
    graph.outputs().iter().map(|output| graph.ty(output.value)).collect()
}

fn list(types: &[&TensorType]) -> String {
    types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

fn branch(
    [then, otherwise]: &[Graph; 2],
    condition: &TensorType,
    captures: &[&TensorType],
) -> Result<TensorType> {
    let flag = TensorType::new(DType::Bool, []);
    ensure!(*condition == flag, "a condition must be {flag}, not {condition}");
    takes(then, captures).and(takes(otherwise, captures))?;
    let (a, b) = (gives(then), gives(otherwise));
    ensure!(a == b, "one branch gives {}, but the other {}", list(&a), list(&b));
    Ok(tuple())
}

fn repeated(repeat: &Loop, operands: &[&TensorType]) -> Result<TensorType> {
    let (count, flag) = (TensorType::new(DType::I64, []), TensorType::new(DType::Bool, []));
    ensure!(operands[..2] == [&count, &flag], "a loop starts from an {count} and a {flag}");
    takes(&repeat.body, operands)?;
    let outputs = gives(&repeat.body);
    let (Some(before), Some(after)) =
        (operands[1..].get(..=repeat.carried), outputs.get(..=repeat.carried))
    else {
        bail!("the loop has fewer than {} carried values", repeat.carried);
    };
    ensure!(before == after, "the loop turns {} into {}", list(before), list(after));
    Ok(tuple())
}

//! One primitive on whole tensors.

use super::{forest, products, scalar, suppress};
use crate::ir::{Combine, Graph, Layout, NormKind, Op, ReduceOp, Scalar, Tensor, TensorType};

/// The result of `op`, whose type is `ty`. Tuples and parameters are not handled here.
pub(super) fn apply(op: &Op, operands: &[&Tensor], ty: &TensorType) -> Tensor {
    let each = |x: &Tensor| x.broadcast(&ty.shape).scalars();
    let all = |x: &Tensor| x.scalars().collect::<Vec<_>>();
    if let Op::Constant(tensor) = op {
        return tensor.clone();
    }
    let x = operands[0];
    let values: Vec<Scalar> = match op {
        Op::Cast(dtype) => return x.cast(*dtype),
        Op::Bitcast(dtype) => return x.bitcast(*dtype),
        Op::Reshape(shape) => return x.reshaped(shape),
        Op::Transpose(order) => return x.transposed(order),
        Op::Broadcast(shape) => return x.broadcast(shape),
        Op::Slice { starts, steps, shape } => {
            return x.viewed(|layout| layout.sliced(starts, steps, shape));
        }
        Op::Concat(axis) => return concat(*axis, operands, ty),
        Op::Gather { axis } => return gather(*axis, x, operands[1], ty),
        Op::Write { axis } => return write(*axis, x, operands[1], operands[2]),
        Op::Suppress { keep } => return suppress(operands, *keep),
        Op::Forest(trees) => forest::forest(trees, x),
        Op::Unary(op) => each(x).map(|x| scalar::unary(*op, ty.dtype, x)).collect(),
        Op::Binary(op) => each(x)
            .zip(each(operands[1]))
            .map(|(a, b)| scalar::binary(*op, x.dtype(), a, b))
            .collect(),
        Op::Quantise(grid) => each(x).map(|x| x.to_f64() as f32).map(grid.quantiser()).collect(),
        Op::Dequantise(grid) => each(x).map(|code| grid.value(code).into()).collect(),
        Op::Rescale(rescale) => {
            let all = each(x).zip(each(operands[1]).zip(each(operands[2])));
            all.map(|(code, (by, shift))| rescale.apply(x.dtype(), [code, by, shift])).collect()
        }
        Op::CodeSoftmax(dtype) => {
            let mut graph = Graph::new();
            let spelled = graph.input("", x.ty()).and_then(|codes| {
                let table = graph.constant(operands[1].clone());
                let shares = graph.spelled_softmax(codes, table, *dtype)?;
                graph.output("", shares);
                super::run(&graph, std::slice::from_ref(x))
            });
            return spelled.expect("the operands have been checked").remove(0);
        }
        Op::Select => {
            let choices = each(x).zip(each(operands[1]).zip(each(operands[2])));
            choices.map(|(flag, (a, b))| if flag == Scalar::Int(0) { b } else { a }).collect()
        }
        Op::Reduce { op, axes } => reduce(*op, axes, x, ty.elements()),
        Op::Scan(op) => by_row(x, |row| {
            let merge = |total: &mut Scalar, &next: &Scalar| {
                *total = scalar::binary(op.binary(), ty.dtype, *total, next);
                Some(*total)
            };
            row.iter().scan(scalar::identity(*op, ty.dtype), merge).collect()
        }),
        Op::Sort { descending, keep } => by_row(x, |row| {
            let mut order: Vec<usize> = (0..row.len()).collect();
            order.sort_by(|&a, &b| match descending {
                true => scalar::order(row[b], row[a]),
                false => scalar::order(row[a], row[b]),
            });
            order[..*keep].iter().map(|&index| index.into()).collect()
        }),
        Op::Scatter(combine) => {
            scatter(*combine, all(x), &operands[1].to_i64s(), &all(operands[2]), ty)
        }
        Op::Softmax { log } => {
            by_row(x, |row| softmax(&floats(row), *log).into_iter().map(Scalar::Float).collect())
        }
        Op::Norm { kind, epsilon } => {
            let (scale, bias) = (operands[1].to_f64s(), operands[2].to_f64s());
            by_row(x, |row| norm(*kind, *epsilon, &floats(row), &scale, &bias))
        }
        Op::MatMul => products::matmul(x, operands[1], ty),
        Op::Conv { window, groups } => products::conv(window, *groups, x, operands[1], ty),
        Op::QuantisedMatMul { zeros } => {
            products::matmul(&centred(x, zeros[0], ty), &centred(operands[1], zeros[1], ty), ty)
        }
        Op::QuantisedConv { window, groups, zeros } => {
            let (x, weight) = (centred(x, zeros[0], ty), centred(operands[1], zeros[1], ty));
            products::conv(window, *groups, &x, &weight, ty)
        }
        Op::Pool { kind, window } => products::pool(*kind, window, x, ty),
        Op::Attention(scoring) => products::attention(*scoring, operands),
        Op::Parameter
        | Op::Constant(_)
        | Op::Check(_)
        | Op::Result(_)
        | Op::If(_)
        | Op::Loop(_)
        | Op::Custom(_) => unreachable!("the caller takes `{}`", op.name()),
    };
    Tensor::from_scalars(ty.dtype, &ty.shape, values)
}

fn floats(row: &[Scalar]) -> Vec<f64> {
    row.iter().map(|x| x.to_f64()).collect()
}

fn by_row(x: &Tensor, function: impl Fn(&[Scalar]) -> Vec<Scalar>) -> Vec<Scalar> {
    let elements: Vec<Scalar> = x.scalars().collect();
    elements.chunks(x.shape()[x.shape().len() - 1]).flat_map(function).collect()
}

fn filled(ty: &TensorType, bytes: Vec<u8>) -> Tensor {
    Tensor::from_bytes(ty.clone(), bytes).expect("the bytes were made for this type")
}

/// A quantised factor less its zero, in the type of the `sums`.
fn centred(codes: &Tensor, zero: i32, sums: &TensorType) -> Tensor {
    let values = codes.scalars().map(|code| code.to_f64() - f64::from(zero));
    Tensor::from_scalars(sums.dtype, codes.shape(), values)
}

fn concat(axis: usize, parts: &[&Tensor], ty: &TensorType) -> Tensor {
    let (mut bytes, mut start) = (vec![0; ty.bytes()], 0);
    for part in parts {
        let end = start + part.shape()[axis];
        part.copy_into(ty.dtype, &mut bytes, &Layout::dense(&ty.shape).narrowed(axis, start..end));
        start = end;
    }
    filled(ty, bytes)
}

fn from_end(index: i64, length: usize) -> i64 {
    if index < 0 { index + length as i64 } else { index }
}

fn gather(axis: usize, data: &Tensor, indices: &Tensor, ty: &TensorType) -> Tensor {
    let length = data.shape()[axis];
    let row = data.shape()[axis + 1..].iter().product::<usize>() * ty.dtype.size();
    let (source, indices) = (data.to_bytes(), indices.to_i64s());
    let mut bytes = Vec::with_capacity(ty.bytes());
    for table in source.chunks(length * row) {
        for &index in &indices {
            let index = from_end(index, length).clamp(0, length as i64 - 1) as usize;
            bytes.extend_from_slice(&table[index * row..][..row]);
        }
    }
    filled(ty, bytes)
}

fn write(axis: usize, target: &Tensor, update: &Tensor, spans: &Tensor) -> Tensor {
    let (mut bytes, whole) = (target.to_bytes().to_vec(), Layout::dense(target.shape()));
    let (spans, entries) = (spans.to_i64s(), spans.shape()[0]);
    for (entry, span) in spans.chunks(2).enumerate() {
        let (first, last) = (span[0], span[0] + update.shape()[axis] as i64);
        let (start, end) = (first.max(0), span[1].min(last).min(whole.shape[axis] as i64));
        if start < end {
            let own = if entries > 1 { entry..entry + 1 } else { 0..update.shape()[0] };
            let rows = (start - first) as usize..(end - first) as usize;
            let place = if entries > 1 { whole.narrowed(0, own.clone()) } else { whole.clone() };
            let place = place.narrowed(axis, start as usize..end as usize);
            update.narrowed(0, own).narrowed(axis, rows).copy_into(
                target.dtype(),
                &mut bytes,
                &place,
            );
        }
    }
    filled(&target.ty(), bytes)
}

fn scatter(
    combine: Option<Combine>,
    mut data: Vec<Scalar>,
    indices: &[i64],
    updates: &[Scalar],
    ty: &TensorType,
) -> Vec<Scalar> {
    let (rows, width) = (ty.shape[0], ty.shape[1]);
    for (&index, update) in indices.iter().zip(updates.chunks(width)) {
        let Some(row) = usize::try_from(from_end(index, rows)).ok().filter(|&row| row < rows)
        else {
            continue;
        };
        for (old, &new) in data[row * width..].iter_mut().zip(update) {
            *old = combine.map_or(new, |op| scalar::binary(op.binary(), ty.dtype, *old, new));
        }
    }
    data
}

fn reduce(op: ReduceOp, axes: &[usize], x: &Tensor, results: usize) -> Vec<Scalar> {
    let kept = (0..x.shape().len()).filter(|axis| !axes.contains(axis));
    let order: Vec<usize> = kept.chain(axes.iter().copied()).collect();
    let elements: Vec<Scalar> = x.transposed(&order).scalars().collect();
    let length = elements.len() / results;
    let result = |row: &[Scalar]| {
        let total = scalar::merge(op.combine(), x.dtype(), row.iter().copied());
        match op {
            ReduceOp::Mean => Scalar::Float(total.to_f64() / length as f64),
            ReduceOp::ArgMin | ReduceOp::ArgMax => {
                row.iter().position(|&x| scalar::order(x, total).is_eq()).unwrap_or(0).into()
            }
            _ => total,
        }
    };
    (0..results).map(|at| result(&elements[at * length..][..length])).collect()
}

pub(super) fn softmax(row: &[f64], log: bool) -> Vec<f64> {
    let greatest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = row.iter().map(|x| libm::exp(x - greatest)).sum();
    let share = |x: f64| if log { x - libm::log(total) } else { libm::exp(x) / total };
    row.iter().map(|x| share(x - greatest)).collect()
}

fn norm(kind: NormKind, epsilon: f32, row: &[f64], scale: &[f64], bias: &[f64]) -> Vec<Scalar> {
    let count = row.len() as f64;
    let mean = if kind == NormKind::Layer { row.iter().sum::<f64>() / count } else { 0.0 };
    let variance = row.iter().map(|x| (x - mean) * (x - mean)).sum::<f64>() / count;
    let deviation = (variance + f64::from(epsilon)).sqrt();
    (0..row.len())
        .map(|i| Scalar::Float((row[i] - mean) / deviation * scale[i] + bias[i]))
        .collect()
}

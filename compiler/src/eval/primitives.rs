//! One primitive on whole tensors.

use super::{products, scalar};
use crate::ir::{Combine, Layout, NormKind, Op, ReduceOp, Scalar, Tensor, TensorType};

/// The result of `op`, whose type is `ty`. Tuples and parameters are not handled here.
pub(super) fn apply(op: &Op, operands: &[&Tensor], ty: &TensorType) -> Tensor {
    let each = |x: &Tensor| x.broadcast(&ty.shape).scalars();
    let all = |x: &Tensor| x.scalars().collect::<Vec<_>>();
    let values: Vec<Scalar> = match (op, operands) {
        (Op::Constant(tensor), []) => return tensor.clone(),
        (Op::Cast(dtype), [x]) => return x.cast(*dtype),
        (Op::Bitcast(dtype), [x]) => return x.bitcast(*dtype),
        (Op::Reshape(shape), [x]) => return x.reshaped(shape),
        (Op::Transpose(order), [x]) => return x.transposed(order),
        (Op::Broadcast(shape), [x]) => return x.broadcast(shape),
        (Op::Slice { starts, steps, shape }, [x]) => {
            return x.viewed(|layout| layout.sliced(starts, steps, shape));
        }
        (Op::Concat(axis), parts) => return concat(*axis, parts, ty),
        (Op::Gather { axis }, [data, indices]) => return gather(*axis, data, indices, ty),
        (Op::Unary(op), [x]) => each(x).map(|x| scalar::unary(*op, ty.dtype, x)).collect(),
        (Op::Binary(op), [a, b]) => {
            each(a).zip(each(b)).map(|(x, y)| scalar::binary(*op, a.dtype(), x, y)).collect()
        }
        (Op::Quantise(grid), [x]) => {
            each(x).map(|x| x.to_f64() as f32).map(grid.quantiser()).collect()
        }
        (Op::Dequantise(grid), [x]) => each(x).map(|code| grid.value(code).into()).collect(),
        (Op::Select, [condition, a, b]) => {
            let choices = each(condition).zip(each(a).zip(each(b)));
            choices.map(|(flag, (a, b))| if flag == Scalar::Int(0) { b } else { a }).collect()
        }
        (Op::Reduce { op, axes }, [x]) => reduce(*op, axes, x, ty.elements()),
        (Op::Scan(op), [x]) => by_row(x, |row| {
            let merge = |total: &mut Scalar, &next: &Scalar| {
                *total = scalar::binary(op.binary(), ty.dtype, *total, next);
                Some(*total)
            };
            row.iter().scan(scalar::identity(*op, ty.dtype), merge).collect()
        }),
        (Op::Sort { descending, keep }, [x]) => by_row(x, |row| {
            let mut order: Vec<usize> = (0..row.len()).collect();
            order.sort_by(|&a, &b| match descending {
                true => scalar::order(row[b], row[a]),
                false => scalar::order(row[a], row[b]),
            });
            order[..*keep].iter().map(|&index| index.into()).collect()
        }),
        (Op::Scatter(combine), [data, indices, updates]) => {
            scatter(*combine, all(data), &indices.to_i64s(), &all(updates), ty)
        }
        (Op::Softmax { log }, [x]) => {
            by_row(x, |row| softmax(&floats(row), *log).into_iter().map(Scalar::Float).collect())
        }
        (Op::Norm { kind, epsilon }, [x, scale, bias]) => {
            let (scale, bias) = (scale.to_f64s(), bias.to_f64s());
            by_row(x, |row| norm(*kind, *epsilon, &floats(row), &scale, &bias))
        }
        (Op::MatMul, [a, b]) => products::matmul(a, b, ty),
        (Op::Conv { window, groups }, [x, weight]) => {
            products::conv(window, *groups, x, weight, ty)
        }
        (Op::QuantisedMatMul { zeros }, [a, b]) => {
            products::matmul(&centred(a, zeros[0], ty), &centred(b, zeros[1], ty), ty)
        }
        (Op::QuantisedConv { window, groups, zeros }, [x, weight]) => {
            let (x, weight) = (centred(x, zeros[0], ty), centred(weight, zeros[1], ty));
            products::conv(window, *groups, &x, &weight, ty)
        }
        (Op::Pool { kind, window }, [x]) => products::pool(*kind, window, x, ty),
        (Op::Attention(scoring), _) => products::attention(*scoring, operands),
        _ => unreachable!("`{}` was checked when it was pushed", op.name()),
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

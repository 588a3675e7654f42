//! The reference evaluator: each primitive computed naively, with sums in `f64`.
//!
//! It folds constants, and is the oracle that the optimiser and the kernels are tested against.

mod forest;
mod primitives;
mod products;
mod scalar;
mod suppress;

use crate::{Error, Result};
pub(crate) use scalar::{binary, identity, unary};
pub(crate) use suppress::suppress;

use crate::error::{bail, ensure};
use crate::ir::{BinaryOp, Check, DType, Graph, Loop, Op, Scalar, Tensor, TensorType};

/// Runs a graph once from its initial state, slowly and exactly. Stacked outputs are trimmed.
pub fn evaluate(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    run(super::skip_absent_taps(graph)?.as_ref().unwrap_or(graph), inputs)
}

fn run(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let (needed, given) = (graph.inputs().len(), inputs.len());
    ensure!(needed == given, "the model takes {needed} inputs, but was given {given}");
    let mut uses = graph.use_counts();
    // Each node's results: one, unless it is a tuple, and none once nothing else reads them.
    let mut results: Vec<Vec<Tensor>> = vec![Vec::new(); uses.len()];
    for (port, input) in graph.inputs().iter().zip(inputs) {
        let (wanted, given) = (graph.ty(port.value), input.ty());
        ensure!(*wanted == given, "input `{}` is {wanted}, but was given {given}", port.name);
        results[port.value.index()].push(input.clone());
    }
    for state in graph.states() {
        results[state.value.index()].push(state.initial.clone());
    }
    for value in graph.values() {
        let node = graph.node(value);
        if uses[value.index()] == 0 || matches!(node.op, Op::Parameter) {
            continue;
        }
        let operands: Vec<Tensor> =
            node.inputs.iter().flat_map(|x| results[x.index()].clone()).collect();
        results[value.index()] = match &node.op {
            Op::If(branches) => run(&branches[usize::from(!holds(&operands[0]))], &operands[1..])?,
            Op::Loop(repeat) => run_loop(repeat, operands).map_err(|error| error.at(&node.name))?,
            Op::Custom(custom) => {
                bail!("the evaluator cannot call the custom operator `{}`", custom.name)
            }
            Op::Check(rule) => {
                let placed =
                    |error: Error| if node.name.is_empty() { error } else { error.at(&node.name) };
                check(rule, &operands[0]).map_err(placed)?;
                operands
            }
            Op::Result(index) => vec![operands[*index].clone()],
            op => vec![primitives::apply(op, &operands.iter().collect::<Vec<_>>(), &node.ty)],
        };
        for input in &node.inputs {
            uses[input.index()] -= 1;
            if uses[input.index()] == 0 {
                results[input.index()].clear();
            }
        }
    }
    let outputs = graph.outputs().iter().map(|output| {
        let tensor = &results[output.value.index()][0];
        match output.length {
            Some(length) => tensor.counted(output.axis, results[length.index()][0].to_i64s()[0]),
            None => tensor.clone(),
        }
    });
    Ok(outputs.collect())
}

/// Refuses the first element that does not pass.
pub(crate) fn check(Check { range, message }: &Check, x: &Tensor) -> Result<()> {
    match x.unbroadcast().scalars().map(Scalar::to_i64).find(|value| !range.contains(value)) {
        None => Ok(()),
        Some(_) if x.dtype() == DType::Bool => bail!("{message}"),
        Some(value) => bail!("{message} {value}"),
    }
}

fn holds(flag: &Tensor) -> bool {
    flag.as_splat() == Some(Scalar::Int(1))
}

fn run_loop(repeat: &Loop, mut operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let Loop { body, carried, capacity } = repeat;
    let trips = operands[0].to_i64s()[0];
    let rows = &body.outputs()[1 + carried..];
    let mut stacks = vec![Vec::new(); rows.len()];
    let mut iteration = 0;
    while (iteration as i64) < trips && holds(&operands[1]) {
        ensure!(iteration < *capacity, "the loop ran past its capacity of {capacity} iterations");
        operands[0] = Tensor::splat(DType::I64, &[], iteration);
        let outputs = run(body, &operands)?;
        operands[1..2 + carried].clone_from_slice(&outputs[..1 + carried]);
        for (stack, row) in stacks.iter_mut().zip(&outputs[1 + carried..]) {
            stack.extend_from_slice(&row.to_bytes());
        }
        iteration += 1;
    }
    let mut results = operands[2..2 + carried].to_vec();
    for (mut stack, row) in stacks.into_iter().zip(rows) {
        let mut ty = body.ty(row.value).clone();
        ty.shape.insert(0, *capacity);
        stack.resize(ty.bytes(), 0);
        results.push(Tensor::from_bytes(ty, stack)?);
    }
    results.push(Tensor::splat(DType::I64, &[], iteration));
    Ok(results)
}

/// The value of an operation on constants and the bytes that it took, unless it is better left to
/// run: because it would be much larger than its operands, slow to work out, or over `budget`.
pub(crate) fn fold(
    op: &Op,
    operands: &[&Tensor],
    ty: &TensorType,
    budget: usize,
) -> Option<(Tensor, usize)> {
    /// A result of this many elements is always worth storing.
    const SMALL: usize = 1 << 20;
    /// The scalar operations that one fold may take.
    const MOST_WORK: usize = 1 << 25;

    let copies = matches!(op, Op::Reshape(shape) if operands[0].try_reshaped(shape).is_none());
    if op.is_view() && !copies {
        return Some((primitives::apply(op, operands, ty), 0));
    }
    if let Some(scaled) = lazily_scaled(op, operands, ty) {
        return Some((scaled, 0));
    }
    let packed = match op {
        Op::Concat(axis) => Tensor::join_packed(operands, *axis),
        Op::Cast(DType::F16 | DType::BF16) if operands[0].is_packed() => {
            (operands[0].dtype() == DType::F32).then(|| operands[0].cast(ty.dtype))
        }
        _ => None,
    };
    if let Some(packed) = packed {
        return Some((packed, 0));
    }
    let distinct: Vec<Tensor> = operands.iter().map(|operand| operand.unbroadcast()).collect();
    let stored: usize = distinct.iter().map(Tensor::elements).sum();
    let mut made = ty.clone();
    if op.is_elementwise() {
        let widest = |axis| distinct.iter().map(|operand| operand.shape()[axis]).max();
        made.shape = (0..ty.rank()).filter_map(widest).collect();
    }
    let work = match op {
        Op::If(_) | Op::Loop(_) | Op::Custom(_) | Op::Check(_) | Op::Attention { .. } => {
            return None;
        }
        Op::Reshape(_) | Op::Concat(_) | Op::Cast(_) | Op::Bitcast(_) => 0,
        // Projections of position embeddings are large, and a long sum of floats is quick.
        Op::MatMul if ty.dtype.is_float() => {
            made.elements().saturating_mul(operands[0].shape()[ty.rank() - 1].div_ceil(16))
        }
        Op::MatMul | Op::QuantisedMatMul { .. } => {
            made.elements().saturating_mul(operands[0].shape()[ty.rank() - 1])
        }
        Op::Conv { .. } | Op::QuantisedConv { .. } => {
            made.elements().saturating_mul(operands[1].shape()[1..].iter().product())
        }
        Op::Pool { window, .. } => {
            window.iter().fold(made.elements(), |work, axis| work.saturating_mul(axis.size))
        }
        Op::Forest(forest) => ty.shape[0].saturating_mul(forest.trees * forest.depth + ty.shape[1]),
        Op::Suppress { keep } => operands[1].elements().saturating_mul(*keep),
        _ if op.is_elementwise() => made.elements(),
        _ => operands.iter().map(|operand| operand.elements()).sum::<usize>() + made.elements(),
    };
    // Zeros around a weight, as in a transposed convolution, may multiply its size.
    let growth = if matches!(op, Op::Concat(_)) { 8 } else { 1 };
    if made.elements() > SMALL.max(growth * stored) || work > MOST_WORK || made.bytes() > budget {
        return None;
    }
    let operands = if op.is_elementwise() { distinct.iter().collect() } else { operands.to_vec() };
    Some((primitives::apply(op, &operands, &made).broadcast(&ty.shape), made.bytes()))
}

/// A large `f32` weight times a much smaller factor, as a recipe.
fn lazily_scaled(op: &Op, operands: &[&Tensor], ty: &TensorType) -> Option<Tensor> {
    const LARGE: usize = 1 << 10;
    let (Op::Binary(BinaryOp::Mul), &[a, b], DType::F32) = (op, operands, ty.dtype) else {
        return None;
    };
    [(a, b), (b, a)].into_iter().find_map(|(weight, factor)| {
        let (stored, factor) = (weight.unbroadcast().elements(), factor.unbroadcast());
        let worthwhile = stored >= LARGE || weight.as_quantised().is_some();
        let applies = stored == ty.elements() && worthwhile && factor.elements() < stored;
        applies.then(|| weight.scaled(&factor))
    })
}

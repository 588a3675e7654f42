//! Recognises GELU and norms that an exporter has spelled out.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::Rebuild;
use crate::Result;
use crate::ir::{BinaryOp, Graph, NormKind, Op, ReduceOp, UnaryOp, Value};

pub(super) fn recognise(pass: &mut Rebuild<'_>, value: Value) -> Result<Option<Value>> {
    if !matches!(pass.old.node(value).op, Op::Binary(BinaryOp::Mul | BinaryOp::Div))
        || !pass.old.dtype(value).is_float()
    {
        return Ok(None);
    }
    if let Some((op, x)) = gelu(pass, value) {
        let x = pass.get(x);
        return pass.new.unary(op, x).map(Some);
    }
    let Some(Norm { kind, x, axes, epsilon }) = norm(pass.old, value) else { return Ok(None) };
    let kept = (0..pass.old.rank(x)).filter(|axis| !axes.contains(axis));
    let order: Vec<usize> = kept.chain(axes.iter().copied()).collect();
    let x = pass.get(x);
    let rows = pass.new.transpose(x, &order)?;
    let rows = pass.new.norm(kind, rows, -(axes.len() as isize), None, None, epsilon)?;
    pass.new.transpose(rows, &super::layout::inverse(&order)).map(Some)
}

/// Whether a constant is this one, as far as an exporter rounds it.
fn is_about(found: f64, exact: f64) -> bool {
    (found - exact).abs() <= 2e-5 * exact.abs()
}

/// `x / 2 * (1 + f(p(x)))`, with the products in any order.
fn gelu(pass: &Rebuild<'_>, value: Value) -> Option<(UnaryOp, Value)> {
    const DEEPEST: usize = 3;
    let graph = pass.old;
    let (mut coefficient, mut factors) = (1.0, Vec::new());
    let mut open = vec![(value, 0)];
    while let Some((term, depth)) = open.pop() {
        let inner = term == value || (pass.uses(term) == 1 && depth < DEEPEST);
        match (graph.as_scaled(term), graph.as_binary(BinaryOp::Mul, term)) {
            (Some((x, factor)), _) if inner => {
                coefficient *= factor;
                open.push((x, depth + 1));
            }
            (_, Some((a, b))) if inner => open.extend([(a, depth + 1), (b, depth + 1)]),
            _ => factors.push(term),
        }
    }
    let (&[a, b], true) = (&factors[..], coefficient == 0.5) else { return None };
    [(a, b), (b, a)].into_iter().find_map(|(x, gate)| {
        let (curve, 1.0) = graph.as_binary_with_number(BinaryOp::Add, gate)? else { return None };
        let root = FRAC_2_PI.sqrt();
        let (op, argument, exact) = match graph.as_unary(UnaryOp::Erf, curve) {
            Some(argument) => (UnaryOp::Gelu, argument, [0.0, FRAC_1_SQRT_2, 0.0, 0.0]),
            None => (
                UnaryOp::GeluTanh,
                graph.as_unary(UnaryOp::Tanh, curve)?,
                [0.0, root, 0.0, 0.044715 * root],
            ),
        };
        let found = cubic(graph, argument, x, 6)?;
        let same =
            graph.shape(x) == graph.shape(value) && (0..4).all(|i| is_about(found[i], exact[i]));
        same.then_some((op, x))
    })
}

/// The coefficients of `value` as a polynomial in `x`, lowest first, if it is at most cubic.
fn cubic(graph: &Graph, value: Value, x: Value, depth: usize) -> Option<[f64; 4]> {
    if value == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    if let Some(number) = graph.as_number(value) {
        return Some([number, 0.0, 0.0, 0.0]);
    }
    let of = |operand| cubic(graph, operand, x, depth.checked_sub(1)?);
    if let Some((operand, factor)) = graph.as_scaled(value) {
        return Some(of(operand)?.map(|coefficient| coefficient * factor));
    }
    if let Some((a, b)) = graph.as_binary(BinaryOp::Add, value) {
        let (a, b) = (of(a)?, of(b)?);
        return Some(std::array::from_fn(|i| a[i] + b[i]));
    }
    let (a, b) = graph.as_binary(BinaryOp::Mul, value)?;
    let (a, b) = (of(a)?, of(b)?);
    let mut product = [0.0; 7];
    for (i, j) in (0..4).flat_map(|i| (0..4).map(move |j| (i, j))) {
        product[i + j] += a[i] * b[j];
    }
    product.first_chunk().copied().filter(|_| product[4..] == [0.0; 3])
}

struct Norm {
    kind: NormKind,
    x: Value,
    axes: Vec<usize>,
    epsilon: f32,
}

/// `d / sqrt(mean(d * d) + epsilon)`, where `d` may be `x - mean(x)`.
fn norm(graph: &Graph, value: Value) -> Option<Norm> {
    let mean = |value: Value| match &graph.node(value).op {
        Op::Reduce { op: ReduceOp::Mean, axes } if !axes.is_empty() => {
            Some((graph.node(value).inputs[0], axes))
        }
        _ => None,
    };
    let times_reciprocal = |(d, factor): (Value, Value)| {
        let (one, root) = graph.as_binary(BinaryOp::Div, factor)?;
        (graph.as_number(one) == Some(1.0)).then_some((d, root))
    };
    let (d, root) = graph.as_binary(BinaryOp::Div, value).or_else(|| {
        let (a, b) = graph.as_binary(BinaryOp::Mul, value)?;
        times_reciprocal((a, b)).or_else(|| times_reciprocal((b, a)))
    })?;
    let (variance, epsilon) =
        graph.as_binary_with_number(BinaryOp::Add, graph.as_unary(UnaryOp::Sqrt, root)?)?;
    let (squares, axes) = mean(variance)?;
    if graph.as_binary(BinaryOp::Mul, squares)? != (d, d)
        || !is_about((epsilon as f32).into(), epsilon)
    {
        return None;
    }
    let (kind, x) = match graph.as_binary(BinaryOp::Sub, d) {
        Some((x, centre)) if mean(centre) == Some((x, axes)) => (NormKind::Layer, x),
        _ => (NormKind::Rms, d),
    };
    Some(Norm { kind, x, axes: axes.clone(), epsilon: epsilon as f32 })
}
